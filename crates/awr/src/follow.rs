//! `awr score --follow`: a score after each frame, from that frame and the ones before it alone.

use std::{
    io::{BufRead, Read, Write, stdin, stdout},
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};
use awr_data::{Image, Video, limits};
use awr_reward::Curve;
use awr_run::{Config, scoring::ScorerSettings};
use awr_vlm::{Scorer, remote};
use serde_json::json;

use crate::terminal::{self, Terminal};

/// As the model sees a recorded video.
const A_SECOND: f64 = 2.;
/// Of a PPM image's header.
const HEADER_BYTES: u64 = 1024;

/// Its number, its time in seconds, and its picture.
type Arrival = Result<(usize, f64, Image)>;

/// Picks the first frame of each half second, from frames that come in order.
#[derive(Default)]
struct Pace {
    due: f64,
}

impl Pace {
    fn takes(&mut self, seconds: f64) -> bool {
        let slot = (seconds * A_SECOND + 1e-6).floor();
        let is_due = slot >= self.due;
        self.due = slot + 1.;
        is_due
    }
}

/// `path` is an MP4 file, or `-` for PPM images that arrive on stdin at `fps`.
pub fn follow(path: &Path, fps: Option<f64>, task: &str, json: bool, config: &Config) -> Result<()> {
    let terminal = &Terminal::default();
    let settings = ScorerSettings::resolve(config, None, terminal)?;

    ensure!(
        !remote::is_remote(&settings.model),
        "--follow needs a local model, since a server would be sent every earlier frame again"
    );
    let arrivals: Box<dyn Iterator<Item = Arrival>> = match (path == Path::new("-"), fps) {
        (true, fps) => Box::new(from_stdin(fps.unwrap_or(A_SECOND))?),
        (false, None) => Box::new(from_file(path)?),
        (false, Some(_)) => bail!("--fps is for frames on stdin; {} has times of its own", path.display()),
    };
    let scorer = settings.load_local(config, terminal)?;
    let mut follower = scorer.follow(task, settings.max_frames.unwrap_or(scorer.default_max_frames()))?;
    terminal::note("Ready. A score can rise with a video's length alone; `awr eval` checks for that.");
    if !json {
        terminal::result("frame  seconds  log p(True)  success score")?;
    }

    let mut recent: Vec<f32> = vec![];
    for arrival in arrivals {
        let (frame, seconds, image) = arrival?;
        let answer = follower.push(&image, seconds)?;
        recent.drain(..recent.len().saturating_sub(2));
        recent.push(answer.log_p_true);
        let success_score = Curve::new((0..recent.len()).collect(), recent.clone())?.success_score();
        let line = match json {
            true => json!({
                "frame_index": frame,
                "seconds": seconds,
                "log_p_true": answer.log_p_true,
                "log_p_false": answer.log_p_false,
                "success_score": success_score,
            })
            .to_string(),
            false => format!("{frame:5}  {seconds:7.1}  {:11.3}  {success_score:13.3}", answer.log_p_true),
        };
        // A camera never ends, so a reader that has seen enough ends the command.
        if writeln!(stdout(), "{line}").is_err() {
            break;
        }
    }
    ensure!(!recent.is_empty(), "no frame arrived on stdin");
    Ok(())
}

/// The last frame is scored too, since it shows how the video ends.
fn from_file(path: &Path) -> Result<impl Iterator<Item = Arrival> + use<>> {
    let (video, mut pace) = (Video::open(path)?, Pace::default());
    let is_scored = |&frame: &usize| pace.takes(video.time(frame)) || frame + 1 == video.len();
    let frames: Vec<_> = (0..video.len()).filter(is_scored).collect();
    let images = video.frames(frames.clone())?;
    Ok(frames.into_iter().zip(images).map(move |(frame, image)| Ok((frame, video.time(frame), image?))))
}

fn from_stdin(fps: f64) -> Result<impl Iterator<Item = Arrival>> {
    ensure!((0.01..=1000.).contains(&fps), "--fps is {fps}; choose from 0.01 to 1000");
    let (mut input, mut pace) = (stdin().lock(), Pace::default());
    let arrivals = (0..).map_while(move |frame| {
        let unreadable = || {
            format!(
                "cannot read frame {frame} from stdin; send 8-bit binary PPM images one after another, as \
                 `ffmpeg -i INPUT -f image2pipe -c:v ppm -pix_fmt rgb24 -` does"
            )
        };
        let image = read_ppm(&mut input).with_context(unreadable).transpose()?;
        Some(image.map(|image| (frame, frame as f64 / fps, image)))
    });
    Ok(arrivals.filter(move |arrival| arrival.as_ref().map_or(true, |(_, seconds, _)| pace.takes(*seconds))))
}

/// `None` at the end of the input. It reads nothing past the image, so it never waits for the next.
fn read_ppm(input: &mut impl BufRead) -> Result<Option<Image>> {
    let (mut header, mut fields) = (input.by_ref().take(HEADER_BYTES), vec![]);
    while fields.len() < 4 {
        let mut line = vec![];
        if header.read_until(b'\n', &mut line)? == 0 {
            ensure!(fields.is_empty() && header.limit() > 0, "its header is not whole");
            return Ok(None);
        }
        let line = String::from_utf8_lossy(&line);
        fields.extend(line.split('#').take(1).flat_map(str::split_whitespace).map(String::from));
    }
    let numbers: Vec<usize> = fields[1..].iter().map_while(|field| field.parse().ok()).collect();
    let ("P6", &[width, height, 255]) = (fields[0].as_str(), &numbers[..]) else {
        bail!("its header is not `P6 WIDTH HEIGHT 255` and a newline");
    };
    let sides = 1..=limits::FRAME_SIDE;
    ensure!(
        sides.contains(&width) && sides.contains(&height),
        "it is {width}x{height}; a side can be from 1 to {}",
        sides.end()
    );
    let mut rgb = vec![0; width * height * 3];
    input.read_exact(&mut rgb).context("it is cut short")?;
    Ok(Some(Image { width, height, rgb }))
}
