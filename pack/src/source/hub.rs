//! Downloading from Hugging Face into the cache that Python uses too.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::time::Duration;
use std::{env, fs, thread};

use hf_hub::Cache;
use hf_hub::api::sync::{ApiBuilder, ApiError, ApiRepo};

use super::{CONFIG, INDEX, WEIGHTS, explain_lack, read_config, shard_names, text, weight_files};
use crate::error::{Error, Result, refuse};
use crate::families::Family;
use crate::progress::Watcher;
use crate::{Progress, Stage};

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";

/// How long the hub may stay silent, unless `HF_HUB_DOWNLOAD_TIMEOUT` says otherwise.
const DEFAULT_TIMEOUT_S: u64 = 60;

/// How often a download that breaks off is resumed.
const RETRIES: usize = 3;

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
    // Asking for this small file each time tells the newest revision.
    let folder = match (hub.download(CONFIG, watch), cached) {
        (Ok(config), _) => folder_of(&config),
        (Err(_), Some(folder)) => return Ok(folder),
        (Err(Failure::Absent), None) => return Err(hub.lacks(CONFIG)),
        (Err(Failure::Other(error)), None) => return Err(error),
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
    repo: Arc<ApiRepo>,
    timeout: Duration,
}

enum Failure {
    Absent,
    Other(Error),
}

enum Event<T> {
    Begun { total_bytes: u64 },
    Received { bytes: u64 },
    Ended(Result<T, ApiError>),
}

struct Reporter<T>(SyncSender<Event<T>>);

impl Hub {
    fn new(id: &str, cache: Cache) -> Result<Self> {
        let endpoint = variable("HF_ENDPOINT").unwrap_or(DEFAULT_ENDPOINT.to_owned());
        let endpoint = endpoint.trim_end_matches('/').to_owned();
        let builder = ApiBuilder::from_cache(cache).with_endpoint(endpoint.clone());
        let api = builder.with_token(token()?).with_retries(RETRIES).build().map_err(Error::new)?;
        let timeout_s = variable("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|text| text.parse().ok());
        let timeout = Duration::from_secs(timeout_s.unwrap_or(DEFAULT_TIMEOUT_S));
        Ok(Self { id: id.to_owned(), endpoint, repo: Arc::new(api.model(id.to_owned())), timeout })
    }

    /// Sees to it that a revision's folder has a file, unless the model has no such file.
    fn provide(&self, folder: &Path, name: &str, watch: Watcher<'_>) -> Result<bool> {
        if folder.join(name).exists() {
            return Ok(true);
        }
        match self.download(name, watch) {
            Ok(path) if path == folder.join(name) => Ok(true),
            Ok(_) => refuse!("{} changed on the hub during the download; try again", self.id),
            Err(Failure::Absent) => Ok(false),
            Err(Failure::Other(error)) => Err(error),
        }
    }

    fn download(&self, name: &str, watch: Watcher<'_>) -> Result<PathBuf, Failure> {
        let file = name.to_owned();
        self.ask(name, watch, move |repo, reporter| repo.download_with_progress(&file, reporter))
    }

    fn lacks(&self, wanted: &str) -> Error {
        let Self { id, endpoint, .. } = self;
        match self.ask("the list of files", &mut |_| (), |repo, _| repo.info()) {
            Ok(info) => {
                let names = info.siblings.into_iter().map(|file| file.rfilename);
                explain_lack(wanted, names.collect()).within(id)
            }
            Err(_) => Error::new(format_args!(
                "{id} is no folder, and {endpoint} has no {wanted} under that id; check its spelling"
            )),
        }
    }

    /// Makes a request on a thread of its own, since `hf-hub` would wait for ever on a silent server.
    fn ask<T: Send + 'static>(
        &self,
        name: &str,
        watch: Watcher<'_>,
        request: impl FnOnce(&ApiRepo, Reporter<T>) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, Failure> {
        let ((sender, events), repo) = (mpsc::sync_channel(64), self.repo.clone());
        thread::spawn(move || {
            let result = request(&repo, Reporter(sender.clone()));
            sender.send(Event::Ended(result)).is_ok()
        });
        let mut progress = Progress { stage: Stage::Download, name, done_bytes: 0, total_bytes: 0 };
        let cause = loop {
            match events.recv_timeout(self.timeout) {
                Ok(Event::Begun { total_bytes }) => {
                    progress = Progress { done_bytes: 0, total_bytes, ..progress };
                }
                Ok(Event::Received { bytes }) => progress.done_bytes += bytes,
                Ok(Event::Ended(Ok(answer))) => return Ok(answer),
                Ok(Event::Ended(Err(error))) => break explain(&error).ok_or(Failure::Absent)?,
                Err(RecvTimeoutError::Timeout) => {
                    break format!("nothing came for {:?}; try again to resume", self.timeout);
                }
                Err(RecvTimeoutError::Disconnected) => break "its answer is malformed".to_owned(),
            }
            watch(progress);
        };
        let Self { id, endpoint, .. } = self;
        let message =
            format_args!("{id} is no folder, and {endpoint} did not give {name}: {cause}");
        Err(Failure::Other(Error::new(message)))
    }
}

// If nobody listens any more, the download may as well go on.
impl<T> hf_hub::api::Progress for Reporter<T> {
    fn init(&mut self, size: usize, _: &str) {
        let _ = self.0.send(Event::Begun { total_bytes: size as u64 });
    }

    fn update(&mut self, size: usize) {
        let _ = self.0.send(Event::Received { bytes: size as u64 });
    }

    fn finish(&mut self) {}
}

/// The cause and its remedy, or `None` if there is no such file.
fn explain(error: &ApiError) -> Option<String> {
    match error {
        ApiError::RequestError(error) => match &**error {
            ureq::Error::Status(404, _) => None,
            ureq::Error::Status(status @ (401 | 403), _) => Some(format!(
                "access is refused (HTTP {status}); check the id's spelling, and set HF_TOKEN if \
                 the model is gated or private"
            )),
            ureq::Error::Status(status, _) => Some(format!("HTTP {status}; try again later")),
            ureq::Error::Transport(error) => Some(format!("{error}; check the network")),
        },
        ApiError::TooManyRetries(error) => explain(error),
        ApiError::LockAcquisition(_) => Some("another process is downloading it; wait".to_owned()),
        error => Some(format!("{error}; check the network and the cache's disk")),
    }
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
