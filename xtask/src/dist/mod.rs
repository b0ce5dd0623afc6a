//! The files that go on a board.
//!
//! `build` compiles them, `tree` lays them out, and `tarball`, `deb` and `oci` pack a tree. Nothing of
//! the machine or the moment gets in, so one commit always gives the same bytes.

mod build;
mod deb;
mod model;
mod oci;
mod tarball;
mod tree;

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use deb::Package;
use model::Model;
use sha2::{Digest, Sha256};
use tree::Tree;

use crate::{cubins, tools};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The options of `dist`.
#[derive(clap::Args)]
pub struct Args {
    /// Where the files go [default: target/dist]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,

    /// Also ship this image, as a package and a layer of its own that is named after the file
    #[arg(long, value_name = "IMAGE")]
    model: Option<PathBuf>,

    /// The version of that package
    #[arg(long, value_name = "VERSION", default_value = "1", requires = "model")]
    model_version: String,

    /// Optimise little but the kernels: for a test of the packages, and not for a board
    #[arg(long)]
    quick: bool,

    #[command(flatten)]
    kernels: cubins::Args,
}

/// Runs the command.
pub fn run(args: &Args) -> Result<()> {
    // What can be refused comes before the build, which takes minutes.
    let model =
        args.model.as_ref().map(|path| Model::open(path, &args.model_version)).transpose()?;
    let folder = args.out.clone().unwrap_or_else(|| tools::build_folder("dist"));
    fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let mut out = Out { folder, sums: String::new() };

    if args.kernels.leaves_out_jetpack_5() {
        eprintln!(
            "note: without --jetpack5-ptxas, boards on JetPack 5 compile the PTX at start-up"
        );
    }
    let cubins = cubins::fill_folder(&args.kernels)?;
    let product = Tree::of_product(&build::for_aarch64(&cubins, args.quick)?)?;
    let package = Package {
        name: "deltastep",
        version: VERSION,
        architecture: "arm64",
        depends: "libc6 (>= 2.28), libgcc-s1 | libgcc1".into(),
        description: "recurrent models, token by token, on Jetson-class GPUs".into(),
    };
    out.ship(&package, &product, "-aarch64")?;
    let mut layers = vec![build::c_runtime()?, product.below("usr")];
    if let Some(model) = &model {
        out.ship(&model.package(), &model.tree(), "")?;
        layers.push(model.tree().below("usr"));
    }
    out.write(&format!("deltastep-{VERSION}-aarch64.oci.tar"), |file| oci::write(file, &layers))?;
    let sums = out.sums.clone();
    out.write("SHA256SUMS", |file| Ok(file.write_all(sums.as_bytes())?))
}

/// Installs a build for this machine.
pub fn install(prefix: &Path, is_debug: bool) -> Result<()> {
    Tree::of_product(&build::for_this_machine(is_debug)?)?.copy_to(prefix)
}

/// The folder that is being filled.
struct Out {
    folder: PathBuf,
    sums: String,
}

impl Out {
    /// Writes a tree as a tarball and as a `.deb`.
    fn ship(&mut self, package: &Package<'_>, tree: &Tree, suffix: &str) -> Result<()> {
        let Package { name, version, architecture, .. } = package;
        let top = format!("{name}-{version}{suffix}");
        self.write(&format!("{top}.tar.gz"), |file| tarball::write_gzip(file, &tree.below(&top)))?;
        let deb = format!("{name}_{version}_{architecture}.deb");
        self.write(&deb, |file| deb::write(file, package, &tree.below("usr")))
    }

    /// The file gets its name only once it is whole.
    fn write(&mut self, name: &str, fill: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
        let (path, draft) = (self.folder.join(name), self.folder.join(format!(".{name}.draft")));
        let written = File::create(&draft).map_err(Into::into).and_then(|mut file| fill(&mut file));
        let written = written.inspect_err(|_| drop(fs::remove_file(&draft)));
        written.with_context(|| format!("cannot write {}", path.display()))?;
        fs::rename(draft, &path)?;
        self.sums += &format!(
            "{}  {name}\n",
            sha256(|sink| Ok(io::copy(&mut File::open(&path)?, sink).map(drop)?))?
        );
        println!("{}", path.display());
        Ok(())
    }
}

/// That of what `fill` writes, in hexadecimal.
fn sha256(fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<String> {
    struct Sink(Sha256);
    impl Write for Sink {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0.update(bytes);
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let mut sink = Sink(Sha256::new());
    fill(&mut sink)?;
    Ok(sink.0.finalize().iter().map(|byte| format!("{byte:02x}")).collect())
}
