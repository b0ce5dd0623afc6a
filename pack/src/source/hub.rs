//! Downloading from Hugging Face into the cache that Python uses too.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, io};

use hf_hub::{Cache, Repo};

use super::download::{Cause, Client};
use super::{CONFIG, INDEX, WEIGHTS, explain_lack, read_config, shard_names, text, weight_files};
use crate::error::{Error, Result, refuse};
use crate::families::Family;
use crate::progress::Watcher;
use crate::{Progress, Stage};

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";

/// How long the hub may stay silent, unless `HF_HUB_DOWNLOAD_TIMEOUT` says otherwise.
const DEFAULT_TIMEOUT_S: u64 = 60;

/// The folder of the model's newest revision, or of the cached one if the hub is out of reach.
pub(super) fn fetch(id: &str, watch: Watcher<'_>) -> Result<PathBuf> {
    let cache = Cache::new(cache_folder()?);
    let cached = cache.model(id.to_owned()).get(CONFIG).as_deref().map(folder_of);
    let cached = cached.filter(|folder| weight_files(folder).is_ok());
    if is_offline() {
        let Some(folder) = cached else {
            refuse!(
                "{id} is no folder, and is not in the cache {}; unset HF_HUB_OFFLINE to download it",
                cache.path().display()
            );
        };
        return Ok(folder);
    }

    let hub = Hub::new(id, cache)?;
    // Asking about this file each time tells the newest revision.
    let folder = match (hub.download(CONFIG, watch), cached) {
        (Ok(Some(config)), _) => folder_of(&config),
        (_, Some(folder)) => {
            watch(Progress { stage: Stage::FromCache, name: id, done_bytes: 0, total_bytes: 0 });
            return Ok(folder);
        }
        (Ok(None), None) => return Err(hub.lacks(CONFIG)),
        (Err(error), None) => return Err(error),
    };
    Family::of(&format!("{id}/{CONFIG}"), &read_config(&folder)?)?;

    // The weights come last, so that a folder that has them is complete.
    for name in text::FILES {
        hub.provide(&folder, name, watch)?;
    }
    if folder.join(INDEX).exists() || !hub.provide(&folder, WEIGHTS, watch)? {
        if !hub.provide(&folder, INDEX, watch)? {
            return Err(hub.lacks(&format!("{WEIGHTS} or {INDEX}")));
        }
        for name in shard_names(&folder)? {
            if !hub.provide(&folder, &name, watch)? {
                return Err(hub.lacks(&name));
            }
        }
    }
    Ok(folder)
}

/// One model on the hub.
struct Hub {
    id: String,
    endpoint: String,
    client: Client,
    cache: Cache,
}

impl Hub {
    fn new(id: &str, cache: Cache) -> Result<Self> {
        let endpoint = variable("HF_ENDPOINT").unwrap_or(DEFAULT_ENDPOINT.to_owned());
        let timeout_s = variable("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|text| text.parse().ok());
        let client =
            Client::new(token()?, Duration::from_secs(timeout_s.unwrap_or(DEFAULT_TIMEOUT_S)));
        Ok(Self {
            id: id.to_owned(),
            endpoint: endpoint.trim_end_matches('/').to_owned(),
            client,
            cache,
        })
    }

    /// Sees to it that a revision's folder has a file, unless the model has no such file.
    fn provide(&self, folder: &Path, name: &str, watch: Watcher<'_>) -> Result<bool> {
        if folder.join(name).exists() {
            return Ok(true);
        }
        match self.download(name, watch)? {
            Some(path) if path != folder.join(name) => {
                refuse!("{} changed on the hub during the download; try again", self.id)
            }
            path => Ok(path.is_some()),
        }
    }

    /// The path in the cache of a file of the newest revision, if that has one.
    fn download(&self, name: &str, watch: Watcher<'_>) -> Result<Option<PathBuf>> {
        let Self { id, endpoint, client, cache } = self;
        let url = format!("{endpoint}/{id}/resolve/main/{name}");
        let mut download = || {
            let Some(file) = client.describe(&url)? else { return Ok(None) };
            let root = cache.path().join(Repo::model(id.clone()).folder_name());
            let path = root.join("snapshots").join(&file.commit).join(name);
            if !path.exists() {
                let total_bytes = file.bytes.unwrap_or(0);
                let mut show = |done_bytes| {
                    watch(Progress { stage: Stage::Download, name, done_bytes, total_bytes })
                };
                let blob = root.join("blobs").join(&file.etag);
                client.save(&url, &file, &blob, &mut show)?;
                link(&blob, &path, name)?;
            }
            cache.model(id.clone()).create_ref(&file.commit)?;
            Ok(Some(path))
        };
        let explain = |cause: Cause| {
            format!("{id} is no folder, and {endpoint} did not give {name}: {cause}")
        };
        download().map_err(|cause| Error::new(explain(cause)))
    }

    fn lacks(&self, wanted: &str) -> Error {
        let Self { id, endpoint, client, .. } = self;
        let info = client.json(&format!("{endpoint}/api/models/{id}")).unwrap_or_default();
        let Some(files) = info["siblings"].as_array() else {
            return Error::new(format_args!(
                "{id} is no folder, and {endpoint} has no {wanted} under that id; check its spelling"
            ));
        };
        let names = files.iter().filter_map(|file| file["rfilename"].as_str().map(str::to_owned));
        explain_lack(wanted, names.collect()).within(id)
    }
}

/// Gives a blob its name in a revision's folder, in a way that survives a move of the cache.
fn link(blob: &Path, path: &Path, name: &str) -> io::Result<()> {
    fs::create_dir_all(folder_of(path))?;
    let up = "../".repeat(1 + Path::new(name).components().count());
    let target = Path::new(&up).join("blobs").join(blob.file_name().unwrap_or_default());
    #[cfg(unix)]
    let linked = std::os::unix::fs::symlink(target, path);
    #[cfg(not(unix))]
    let linked = fs::hard_link(folder_of(path).join(target), path);
    // Another process may have been first.
    linked.or_else(|error| if path.exists() { Ok(()) } else { Err(error) })
}

fn folder_of(file: &Path) -> PathBuf {
    file.parent().unwrap_or(file).to_owned()
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// A variable that names a path, with `~` for the home folder.
fn path_variable(name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(env::var_os(name).filter(|value| !value.is_empty())?);
    Some(
        path.strip_prefix("~")
            .ok()
            .and_then(|rest| Some(env::home_dir()?.join(rest)))
            .unwrap_or(path),
    )
}

fn is_offline() -> bool {
    let value = variable("HF_HUB_OFFLINE").unwrap_or_default().to_ascii_lowercase();
    matches!(&*value, "1" | "on" | "yes" | "true")
}

fn home() -> Option<PathBuf> {
    let caches =
        || path_variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    path_variable("HF_HOME").or_else(|| Some(caches()?.join("huggingface")))
}

fn cache_folder() -> Result<PathBuf> {
    let Some(folder) = path_variable("HF_HUB_CACHE").or_else(|| Some(home()?.join("hub"))) else {
        refuse!("there is no home folder for downloads; set HF_HOME");
    };
    std::path::absolute(folder).map_err(Error::new)
}

/// `HF_TOKEN`, or else what `hf auth login` has saved.
fn token() -> Result<Option<String>> {
    let path = || path_variable("HF_TOKEN_PATH").or_else(|| Some(home()?.join("token")));
    let token = variable("HF_TOKEN").or_else(|| fs::read_to_string(path()?).ok());
    let token = token.as_deref().map(str::trim).filter(|token| !token.is_empty());
    // The HTTP client's own complaint would quote the secret.
    if token.is_some_and(|token| !token.bytes().all(|byte| byte.is_ascii_graphic())) {
        refuse!("the Hugging Face token has characters that no token has; check HF_TOKEN");
    }
    Ok(token.map(str::to_owned))
}
