//! An OCI image archive, which `docker load`, `podman load` and `skopeo` take.

use std::fs::File;
use std::io;

use anyhow::Result;
use serde_json::{Value, json};

use super::tree::{Content, Tree};
use super::{VERSION, sha256, tarball};
use crate::tools;

/// Where NVIDIA's container runtime mounts the driver: on JetPack 5, and since.
const LIBRARY_PATH: &str = "LD_LIBRARY_PATH=/lib:/usr/lib:/usr/lib/aarch64-linux-gnu/tegra:\
                            /usr/lib/aarch64-linux-gnu/nvidia:/usr/lib/aarch64-linux-gnu";

/// The lowest of `layers` comes first.
pub fn write(to: &mut File, layers: &[Tree]) -> Result<()> {
    let (scratch, mut archive) = (tempfile::tempdir_in(tools::build_folder(""))?, Tree::default());
    let (mut descriptors, mut contents) = (Vec::new(), Vec::new());
    for (number, layer) in layers.iter().enumerate() {
        let path = scratch.path().join(number.to_string());
        tarball::write_gzip(File::create(&path)?, layer)?;
        let digest = sha256(|sink| Ok(io::copy(&mut File::open(&path)?, sink).map(drop)?))?;
        descriptors.push(add_blob(
            &mut archive,
            "layer.v1.tar+gzip",
            &digest,
            Content::File(path),
        )?);
        contents.push(format!("sha256:{}", sha256(|sink| tarball::write(sink, layer))?));
    }
    let settings = json!({
        "architecture": "arm64",
        "os": "linux",
        "config": {
            "Entrypoint": ["/usr/bin/deltastep"],
            "Env": [
                "PATH=/usr/bin",
                LIBRARY_PATH,
                "NVIDIA_VISIBLE_DEVICES=all",
                "NVIDIA_DRIVER_CAPABILITIES=compute,utility",
            ],
        },
        "rootfs": { "type": "layers", "diff_ids": contents },
    });
    let config = add_json(&mut archive, "config.v1+json", &settings)?;
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": media_type("manifest.v1+json"),
        "config": config,
        "layers": descriptors,
    });
    let mut entry = add_json(&mut archive, "manifest.v1+json", &manifest)?;
    let tag = format!("deltastep:{VERSION}");
    entry["platform"] = json!({ "architecture": "arm64", "os": "linux" });
    entry["annotations"] = json!({ "org.opencontainers.image.ref.name": tag });

    // Docker before 25 reads only its own list, which may name the same blobs.
    let blob = |it: &Value| {
        format!("blobs/{}", it["digest"].as_str().unwrap_or_default().replace(':', "/"))
    };
    let layers = Vec::from_iter(descriptors.iter().map(blob));
    for (name, value) in [
        ("oci-layout", json!({ "imageLayoutVersion": "1.0.0" })),
        ("index.json", json!({ "schemaVersion": 2, "manifests": [entry] })),
        (
            "manifest.json",
            json!([{ "Config": blob(&config), "RepoTags": [tag], "Layers": layers }]),
        ),
    ] {
        archive.add(name, Content::Text(value.to_string()));
    }
    tarball::write(to, &archive)
}

fn media_type(kind: &str) -> String {
    format!("application/vnd.oci.image.{kind}")
}

/// Gives its descriptor.
fn add_blob(archive: &mut Tree, kind: &str, digest: &str, content: Content) -> Result<Value> {
    let size = content.size_bytes()?;
    archive.add(&format!("blobs/sha256/{digest}"), content);
    Ok(json!({ "mediaType": media_type(kind), "digest": format!("sha256:{digest}"), "size": size }))
}

fn add_json(archive: &mut Tree, kind: &str, value: &Value) -> Result<Value> {
    let text = value.to_string();
    let digest = sha256(|sink| Ok(sink.write_all(text.as_bytes())?))?;
    add_blob(archive, kind, &digest, Content::Text(text))
}
