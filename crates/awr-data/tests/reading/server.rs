//! A stand-in for the Hub on loopback. It serves one folder as the repository `me/repo`, and like the Hub it
//! lists files in pages and sends large ones from another host.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use awr_data::hub::Hub;
use serde_json::json;
use sha2::{Digest, Sha256};
use tempfile::TempDir;

pub const ID: &str = "me/repo";
pub const TOKEN: &str = "hf_test";
pub const COMMIT: &str = "1111111111111111111111111111111111111111";
const OTHER_COMMIT: &str = "2222222222222222222222222222222222222222";
const PAGE: usize = 2;

#[derive(Debug)]
pub struct Request {
    pub is_storage: bool,
    pub method: String,
    pub path: String,
    pub token: Option<String>,
}

#[derive(Clone, Copy, Debug)]
pub enum Mishap {
    HangUp,
    WrongBytes,
    ErrorPage,
}

#[derive(Default)]
pub struct State {
    /// The tag on the folder's commit. With one, `main` has moved on.
    pub tag: Option<&'static str>,
    pub is_private: bool,
    pub is_gated: bool,
    /// Whether large files are offered through Xet, which is not served.
    pub has_xet: bool,
    /// Until when every request is over the rate limit.
    pub limited_until: Option<Instant>,
    /// What goes wrong with the next downloads from storage, the last first.
    pub mishaps: Vec<Mishap>,
    pub seen: Vec<Request>,
    folder: PathBuf,
    endpoint: String,
    storage: String,
}

pub struct Server {
    pub hub: Hub,
    state: Arc<Mutex<State>>,
    _home: TempDir,
}

impl Server {
    pub fn start(folder: &Path) -> Self {
        let state = Arc::new(Mutex::new(State { folder: folder.into(), ..State::default() }));
        let [endpoint, storage] = [false, true].map(|is_storage| {
            let (listener, state) = (TcpListener::bind("127.0.0.1:0").unwrap(), state.clone());
            let address = format!("http://{}", listener.local_addr().unwrap());
            std::thread::spawn(move || {
                listener
                    .incoming()
                    .for_each(|stream| state.lock().unwrap().serve(stream.unwrap(), is_storage));
            });
            address
        });
        state.lock().unwrap().storage = storage;
        state.lock().unwrap().endpoint = endpoint.clone();
        let home = TempDir::new().unwrap();
        let (cache, lerobot_home) = (home.path().join("hub"), home.path().join("lerobot"));
        let hub = Hub { endpoint, token: Some(TOKEN.into()), cache, lerobot_home, offline: false, xet: true };
        Self { hub, state, _home: home }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// The files sent since the last call, by name.
    pub fn sent(&self) -> Vec<String> {
        let seen = std::mem::take(&mut self.state().seen);
        let files = seen.iter().filter(|seen| seen.method == "GET" && !seen.is_storage);
        let mut names: Vec<_> = files
            .filter_map(|seen| Some(seen.path.split_once(&format!("resolve/{COMMIT}/"))?.1.into()))
            .collect();
        names.sort();
        names
    }
}

/// A status, header lines and a body.
type Answer = (u16, String, Vec<u8>);

fn refusal(status: u16, code: &str) -> Answer {
    (status, format!("X-Error-Code: {code}\r\n"), Vec::new())
}

impl State {
    fn serve(&mut self, mut stream: TcpStream, is_storage: bool) {
        let lines = BufReader::new(&stream).lines().map(Result::unwrap);
        let lines: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let header = |start| lines.iter().find_map(|line| line.strip_prefix(start));
        let words: Vec<_> = lines[0].split(' ').collect();
        let seen = Request {
            is_storage,
            method: words[0].into(),
            path: words[1].into(),
            token: header("authorization: Bearer ").map(Into::into),
        };
        let (mut status, headers, mut body) = match is_storage {
            true => (200, String::new(), fs::read(self.folder.join(&seen.path[1..])).unwrap()),
            false => self.answer(&seen),
        };
        let mut len = body.len();
        match self.mishaps.pop_if(|_| is_storage && seen.method == "GET") {
            _ if seen.method == "HEAD" => body.clear(),
            Some(Mishap::HangUp) => body.truncate(len / 2),
            Some(Mishap::WrongBytes) => body.reverse(),
            Some(Mishap::ErrorPage) => (status, body, len) = (403, "no".into(), 2),
            None => {}
        }
        let head =
            format!("HTTP/1.1 {status} X\r\nConnection: close\r\n{headers}Content-Length: {len}\r\n\r\n");
        self.seen.push(seen);
        stream.write_all(&[head.as_bytes(), &body].concat()).unwrap();
    }

    fn answer(&self, seen: &Request) -> Answer {
        if let Some(wait) = self.limited_until.and_then(|end| end.checked_duration_since(Instant::now())) {
            return (429, format!("RateLimit: \"resolvers\";r=0;t={}\r\n", wait.as_secs()), Vec::new());
        }
        if self.is_gated {
            return refusal(403, "GatedRepo");
        }
        let is_allowed = seen.token.as_deref().map_or(!self.is_private, |token| token == TOKEN);
        let Some((_, rest)) = seen.path.split_once(&format!("/{ID}/")).filter(|_| is_allowed) else {
            return refusal(401, "RepoNotFound");
        };
        let main = if self.tag.is_some() { OTHER_COMMIT } else { COMMIT };
        match rest.splitn(3, '/').collect::<Vec<_>>()[..] {
            ["refs"] => {
                let tags = self.tag.map(|tag| [("v2.0", OTHER_COMMIT), (tag, COMMIT)]).into_iter().flatten();
                let entry = |(name, commit)| json!({"name": name, "ref": name, "targetCommit": commit});
                let refs =
                    json!({"branches": [entry(("main", main))], "tags": tags.map(entry).collect::<Vec<_>>()});
                (200, String::new(), refs.to_string().into())
            }
            ["tree", COMMIT, folder] => self.page(&seen.path, folder.split('?').next().unwrap()),
            ["resolve", revision, name] if [COMMIT, self.tag.unwrap_or("main")].contains(&revision) => {
                self.file(name)
            }
            _ => refusal(404, "RevisionNotFound"),
        }
    }

    fn page(&self, url: &str, folder: &str) -> Answer {
        let (url, cursor) = url.split_once("&cursor=").map_or((url, 0), |(url, n)| (url, n.parse().unwrap()));
        assert!(url.ends_with("?recursive=true"));
        let entries = walkdir::WalkDir::new(self.folder.join(folder)).min_depth(1).sort_by_file_name();
        let describe = |entry: walkdir::DirEntry| {
            let kind = if entry.path().is_dir() { "directory" } else { "file" };
            let path = entry.path().strip_prefix(&self.folder).unwrap();
            json!({"type": kind, "oid": "", "size": 0, "path": path})
        };
        let rest: Vec<_> = entries.into_iter().flatten().skip(cursor).map(describe).collect();
        let link = (rest.len() > PAGE)
            .then(|| format!("Link: <{}{url}&cursor={}>; rel=\"next\"\r\n", self.endpoint, cursor + PAGE));
        (200, link.unwrap_or_default(), json!(rest[..rest.len().min(PAGE)]).to_string().into())
    }

    fn file(&self, name: &str) -> Answer {
        let Ok(bytes) = fs::read(self.folder.join(name)) else { return refusal(404, "EntryNotFound") };
        let hash: String = Sha256::digest(&bytes).iter().map(|byte| format!("{byte:02x}")).collect();
        let commit = format!("X-Repo-Commit: {COMMIT}\r\n");
        if name.contains(".json") {
            return (200, format!("{commit}ETag: \"{}\"\r\n", &hash[..40]), bytes);
        }
        let linked = format!("X-Linked-Etag: \"{hash}\"\r\nX-Linked-Size: {}\r\n", bytes.len());
        let xet = if self.has_xet { format!("X-Xet-Hash: {hash}\r\n") } else { String::new() };
        (302, format!("{commit}{linked}{xet}Location: {}/{name}\r\n", self.storage), Vec::new())
    }
}
