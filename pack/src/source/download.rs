//! The requests that fetch one file from a hub.
//!
//! They are those of Python's client: HEAD for the file's revision, and then GET. `hf-hub` asks with a
//! ranged GET, which mirrors and proxies answer without the revision, and it waits for ever on a silent
//! server. So it keeps the cache, and this makes the requests.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;
use std::time::Duration;

use ureq::{Agent, AgentBuilder, RedirectAuthHeaders, Request, Response};

/// How often a download that breaks off is resumed.
const RETRIES: usize = 3;

const MAX_REDIRECTS: u32 = 8;

/// Why a request failed, with its remedy.
pub(super) struct Cause(String);

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl From<io::Error> for Cause {
    fn from(error: io::Error) -> Self {
        Self(format!("{error}; check the network and the cache's disk, and try again to resume"))
    }
}

impl From<ureq::Error> for Cause {
    fn from(error: ureq::Error) -> Self {
        Self(match error {
            ureq::Error::Status(status @ (401 | 403), _) => format!(
                "access is refused (HTTP {status}); check the id's spelling, and set HF_TOKEN if the \
                 model is gated or private"
            ),
            ureq::Error::Status(status, _) => format!("HTTP {status}; try again later"),
            ureq::Error::Transport(error) => format!("{error}; check the network"),
        })
    }
}

/// What a hub says of a file. Both texts are fit to be file names.
pub(super) struct Description {
    pub commit: String,
    pub etag: String,
    pub bytes: Option<u64>,
}

pub(super) struct Client {
    /// Follows no redirect, as the first answer describes the file.
    asker: Agent,
    getter: Agent,
    token: Option<String>,
}

impl Client {
    /// A server may stay silent for `timeout`.
    pub fn new(token: Option<String>, timeout: Duration) -> Self {
        let agent = |redirects| {
            let builder = AgentBuilder::new()
                .try_proxy_from_env(true)
                .timeout_connect(timeout)
                .timeout_read(timeout);
            builder
                .redirects(redirects)
                .redirect_auth_headers(RedirectAuthHeaders::SameHost)
                .build()
        };
        Self { asker: agent(0), getter: agent(MAX_REDIRECTS), token }
    }

    /// `None` if there is no such file.
    pub fn describe(&self, url: &str) -> Result<Option<Description>, Cause> {
        let mut url = url.to_owned();
        for _ in 0..MAX_REDIRECTS {
            let answer = match self.signed(self.asker.head(&url)).call() {
                Err(ureq::Error::Status(404, _)) => return Ok(None),
                answer => answer?,
            };
            // A model that was renamed, or a small file, lies elsewhere on the same server.
            match answer
                .header("location")
                .filter(|it| it.starts_with('/') && !it.starts_with("//"))
            {
                Some(path) => url = url.split('/').take(3).collect::<Vec<_>>().join("/") + path,
                None => return description(&answer).map(Some),
            }
        }
        Err(Cause("it redirects in a circle".to_owned()))
    }

    /// Downloads a file to `path`, which appears only when it is whole. `show` gets the bytes so far.
    pub fn save(
        &self,
        url: &str,
        file: &Description,
        path: &Path,
        show: &mut dyn FnMut(u64),
    ) -> Result<(), Cause> {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        let partial_path = path.with_added_extension("part");
        let mut partial = File::options().create(true).append(true).open(&partial_path)?;
        if partial.try_lock().is_err() {
            return Err(Cause("another process is downloading it; wait".to_owned()));
        } else if path.exists() {
            return Ok(fs::remove_file(partial_path)?);
        }
        let mut outcome = self.resume(url, file, &mut partial, show);
        for _ in 0..RETRIES {
            if matches!(outcome, Err((_, 1..))) {
                outcome = self.resume(url, file, &mut partial, show);
            }
        }
        outcome.map_err(|(cause, _)| cause)?;
        partial.sync_all()?;
        Ok(fs::rename(partial_path, path)?)
    }

    pub fn json(&self, url: &str) -> Option<serde_json::Value> {
        serde_json::from_str(&self.signed(self.getter.get(url)).call().ok()?.into_string().ok()?)
            .ok()
    }

    /// Appends the rest of a file. A failure also tells how many bytes came before it.
    fn resume(
        &self,
        url: &str,
        file: &Description,
        to: &mut File,
        show: &mut dyn FnMut(u64),
    ) -> Result<(), (Cause, u64)> {
        let mut received = 0;
        let mut attempt = || {
            let mut done =
                Some(to.metadata()?.len()).filter(|&len| Some(len) < file.bytes).unwrap_or(0);
            let request = self.signed(self.getter.get(url));
            let request =
                if done > 0 { request.set("range", &format!("bytes={done}-")) } else { request };
            let answer = request.call()?;
            done *= u64::from(answer.status() == 206);
            to.set_len(done)?;

            let (mut body, mut piece) = (answer.into_reader(), vec![0; 1 << 20]);
            while let len @ 1.. = body.read(&mut piece)? {
                to.write_all(&piece[..len])?;
                (done, received) = (done + len as u64, received + len as u64);
                show(done);
            }
            match file.bytes {
                Some(bytes) if bytes != done => {
                    Err(Cause(format!("{done} of {bytes} bytes came; try again")))
                }
                _ => Ok(()),
            }
        };
        attempt().map_err(|cause| (cause, received))
    }

    fn signed(&self, request: Request) -> Request {
        let request = request.set("accept-encoding", "identity");
        self.token
            .iter()
            .fold(request, |it, token| it.set("authorization", &format!("Bearer {token}")))
    }
}

fn description(answer: &Response) -> Result<Description, Cause> {
    let is_name = |text: &&str| {
        !text.is_empty() && text.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'-')
    };
    let name = |headers: &[&str]| {
        let text = headers.iter().find_map(|header| answer.header(header));
        let text = text.map(|text| text.trim_start_matches("W/").trim_matches('"')).filter(is_name);
        let missing = || {
            Cause(format!("its answer has no usable {}; is HF_ENDPOINT a model hub?", headers[0]))
        };
        text.map(str::to_owned).ok_or_else(missing)
    };
    let own_size = answer.header("content-length").filter(|_| answer.status() == 200);
    Ok(Description {
        commit: name(&["x-repo-commit"])?,
        etag: name(&["x-linked-etag", "etag"])?,
        bytes: answer.header("x-linked-size").or(own_size).and_then(|size| size.parse().ok()),
    })
}
