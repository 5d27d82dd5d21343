//! `awr review`: the report on loopback, with video from every camera, and marks that are saved as labels.
//!
//! No address names a file. Each begins with a secret, so that no other page or user can guess one.

mod http;

use std::{
    net::{Ipv4Addr, TcpListener},
    sync::{Mutex, PoisonError},
};

use anyhow::{Context, Result, ensure};
use awr_run::{Run, datasets::RunEpisode, folder::Labels, tables::Tables};

use self::http::{Request, Response};
use crate::{
    report::{Page, Videos, strips},
    slots::Slots,
    terminal,
};

/// Of one request: the frames, and their longer side in pixels.
const MOST_FRAMES: usize = 16;
const LONGEST_SIDE: usize = 640;

struct Review<'a> {
    run: &'a Run,
    secret: String,
    /// The page numbers them by their places here.
    episodes: &'a [RunEpisode],
    cameras: Vec<String>,
    page: Mutex<Page>,
}

pub fn review(run: &Run, port: u16) -> Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .with_context(|| format!("cannot listen on port {port}; choose another --port"))?;
    let tables = Tables::current(run)?;
    let page = Page::new(run, &tables, Videos::Served)?;
    let episodes = &tables.annotations.map(|annotations| annotations.episodes).unwrap_or_default();
    let secret = format!("{:016x}{:016x}", getrandom::u64()?, getrandom::u64()?);
    terminal::note(
        "Open this address in a browser. Marks are saved at once; press Ctrl-C when you are done.",
    );
    terminal::result(format_args!("http://{}/{secret}/", listener.local_addr()?))?;

    let review = &Review { run, secret, episodes, cameras: page.cameras(), page: page.into() };
    let slots = &Slots::default();
    std::thread::scope(|scope| {
        for stream in listener.incoming().flatten() {
            let Ok(slot) = slots.take(&stream) else { continue };
            // A browser drops connections that it no longer needs, so a lost one is no news.
            scope.spawn(move || http::exchange(stream, |request| slot.busy(|| review.answer(request))).ok());
        }
    });
    Ok(())
}

impl Review<'_> {
    fn answer(&self, request: &Request) -> Response {
        let path = request
            .path
            .strip_prefix('/')
            .and_then(|path| path.strip_prefix(&*self.secret)?.strip_prefix('/'));
        let Some(path) = path.filter(|_| request.is_our_own()) else {
            return Response::refusal("403 Forbidden", "open the address that `awr review` has printed");
        };
        let answer = match (request.method, &Vec::from_iter(path.split('/'))[..]) {
            ("GET", [""]) => self.page(),
            ("GET", ["frames", episode, camera, side, frames]) => self.frames(episode, camera, side, frames),
            ("POST", ["marks", episode, mark]) => self.mark(episode, mark),
            _ => return Response::refusal("404 Not Found", "there is no such page"),
        };
        answer.unwrap_or_else(|error| Response::refusal("422 Unprocessable Content", &format!("{error:#}")))
    }

    fn episode(&self, position: &str) -> Result<&RunEpisode> {
        self.episodes.get(position.parse::<usize>()?).context("there is no such episode")
    }

    fn page(&self) -> Result<Response> {
        let mut page = self.page.lock().unwrap_or_else(PoisonError::into_inner);
        page.read_marks(self.run, self.episodes)?;
        Ok(Response::ok("text/html; charset=utf-8", page.html()?.into()))
    }

    /// One under another in a JPEG, which plays in any browser whatever the dataset's codec.
    fn frames(&self, episode: &str, camera: &str, side: &str, frames: &str) -> Result<Response> {
        let camera = self.cameras.get(camera.parse::<usize>()?).context("there is no such camera")?;
        let (side, frames) =
            (side.parse()?, frames.split(',').map(str::parse).collect::<Result<Vec<_>, _>>()?);
        ensure!(
            frames.len() <= MOST_FRAMES && (1..=LONGEST_SIDE).contains(&side),
            "ask for at most {MOST_FRAMES} frames, of up to {LONGEST_SIDE} pixels"
        );
        Ok(Response::ok(
            "image/jpeg",
            strips::draw(self.episode(episode)?.frames(camera, frames)?, side, 80)?,
        ))
    }

    /// `failed` is `true`, `false` or `null`.
    fn mark(&self, episode: &str, failed: &str) -> Result<Response> {
        let (episode, failed) = (self.episode(episode)?, serde_json::from_str(failed)?);
        Labels::edit(&self.run.folder, |labels| {
            labels.set(episode, failed);
            Ok(())
        })?;
        Ok(Response::ok("text/plain", "saved".into()))
    }
}
