//! Marks from `awr review`, and what `awr export` makes of them.

mod common;

use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    process::{Child, Stdio},
};

use awr_data::{Dataset, Image};
use common::{Desk, VIDEO};
use serde_json::{Value, json};

const ANNOTATE: &str = "annotate demo --out run --model none --episodes 0-3";

struct Review {
    server: Child,
    host: String,
    secret: String,
}

impl Review {
    fn new(desk: &Desk) -> Self {
        let mut server = desk.command("review demo --out run").stdout(Stdio::piped()).spawn().unwrap();
        let address = BufReader::new(server.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let parts = Vec::from_iter(address.split('/'));
        Self { server, host: parts[2].into(), secret: parts[3].into() }
    }

    /// The status and the body. `head` may name `{host}` and `{secret}`.
    fn send(&self, head: &str) -> (String, Vec<u8>) {
        let (mut stream, mut reply) = (TcpStream::connect(&self.host).unwrap(), vec![]);
        let head = head.replace("{host}", &self.host).replace("{secret}", &self.secret);
        stream.write_all(format!("{head}\r\n\r\n").as_bytes()).unwrap();
        stream.read_to_end(&mut reply).unwrap();
        let body = reply.split_off(reply.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap() + 4);
        (String::from_utf8_lossy(&reply[9..12]).into(), body)
    }

    fn ask(&self, method: &str, path: &str) -> (String, Vec<u8>) {
        self.send(&format!("{method} /{{secret}}/{path} HTTP/1.1\r\nHost: {{host}}"))
    }
}

impl Drop for Review {
    fn drop(&mut self) {
        self.server.kill().and_then(|()| self.server.wait()).unwrap();
    }
}

fn sources(desk: &Desk, export: &str) -> Vec<u64> {
    let record: Value = serde_json::from_slice(&desk.read(&format!("{export}/meta/awr.json"))).unwrap();
    record["episodes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["source_episode_index"].as_u64().unwrap())
        .collect()
}

#[test]
fn a_mark_is_used_at_once_by_commands_that_run_beside_the_review() {
    let desk = Desk::new();
    desk.run(&format!("{ANNOTATE} --failed none"));
    let review = Review::new(&desk);
    for mark in ["marks/1/true", "marks/2/true", "marks/2/false", "marks/3/null"] {
        assert_eq!(review.ask("POST", mark).0, "200");
    }
    let page = String::from_utf8(review.ask("GET", "").1).unwrap();
    assert!(page.contains(&format!("\"marks\":{}", json!([false, true, false, null]))));
    let strip = Image::decode(&review.ask("GET", "frames/1/0/640/0,3").1).unwrap();
    assert_eq!((strip.width, strip.height), (192, 2 * 192));

    let printed = desk.run("export demo --out run --to calibrated-again").stdout;
    assert!(
        printed.contains("as failed: episodes 1\n") && printed.contains("not chosen: episodes 4-17\n"),
        "{printed}"
    );
    assert_eq!(sources(&desk, "calibrated-again"), [0, 2, 3]);
    desk.run("train demo --out run --steps 2").says(&["--failed 1 --succeeded 0,2,4-17"]);
    assert!(desk.text("run/policies/calibrated/README.md").contains("with the weighting `calibrated`"));

    // Now the tables are up to date, so the features are not needed.
    fs::remove_dir_all(desk.path("run/features")).unwrap();
    desk.run("export demo --out run --to from-the-tables");
    assert!(!desk.path("run/features").exists());
    let [first, second] =
        ["calibrated-again", "from-the-tables"].map(|name| desk.table(&format!("{name}/scores/awr.parquet")));
    for signal in ["awr.progress", "awr.weight", "awr.rabc"] {
        assert_eq!(first.f32s(signal).unwrap(), second.f32s(signal).unwrap());
    }
    desk.run("train from-the-tables --out again --steps 2 --arms rabc --progress from-the-tables/scores/awr.parquet");
}

#[test]
fn the_review_answers_only_its_own_page() {
    let desk = Desk::new();
    desk.refuses("review demo --out run", &["no annotations", "awr annotate"]);
    desk.run(&format!("{ANNOTATE} --failed none"));
    let (review, labels) = (Review::new(&desk), desk.read("run/labels.json"));
    for head in [
        "GET / HTTP/1.1\r\nHost: {host}",
        "POST /guess/marks/0/true HTTP/1.1\r\nHost: {host}",
        "GET /{secret}/ HTTP/1.1\r\nHost: rebound.example",
        "POST /{secret}/marks/0/true HTTP/1.1\r\nHost: {host}\r\nOrigin: http://localhost:1",
    ] {
        assert_eq!(review.send(head).0, "403", "{head}");
    }
    for path in ["../quick.toml", "labels.json", "marks/0/true"] {
        assert_eq!(review.ask("GET", path).0, "404", "{path}");
    }
    for path in
        ["frames/4/0/64/0", "frames/0/1/64/0", "frames/0/0/0/0", "frames/0/0/64/9999", "frames/0/0/64/2,1"]
    {
        assert_eq!(review.ask("GET", path).0, "422", "{path}");
    }
    assert_eq!(desk.read("run/labels.json"), labels);
}

#[test]
fn an_export_appears_whole_or_not_at_all_and_replaces_nothing() {
    let desk = Desk::new();
    desk.record("more", &[6, 7], 40);
    desk.set_task("more", "Wave");
    desk.run("annotate demo more --out run --model none --episodes 2,more:0-1 --failed none");
    let export = |to: &str| format!("export demo more --out run --to {to}");
    desk.refuses(&export("more/cleaned"), &["inside the dataset more"]);
    desk.refuses(&export("run"), &["run exists"]);
    desk.refuses(&export("both --repo-id both"), &["owner/name"]);
    desk.run(&export("both"));
    let both = Dataset::open(desk.path("both")).unwrap();
    assert_eq!((sources(&desk, "both"), both.episodes()[2].task()), (vec![2, 0, 1], "Wave"));

    let before = desk.names("");
    let video = desk.read(&format!("more/{VIDEO}"));
    fs::write(desk.path(&format!("more/{VIDEO}")), &video[..video.len() / 2]).unwrap();
    desk.refuses(&export("broken"), &["more:0"]);
    desk.refuses(&export("none --episodes 2 --failed 2"), &["every episode has failed"]);
    assert_eq!(desk.names(""), before);
}
