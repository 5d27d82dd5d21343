//! `awr serve`, through a socket. `scripts/parity serve` checks it with openpi's own client.

mod common;

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    process::{Child, Stdio},
    rc::Rc,
};

use common::{Desk, TINY_SMOLVLA, copy, in_repository};
use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};
use serde_json::{Value, json};
use tungstenite::{Message, WebSocket, client::IntoClientRequest};

const STATE: &str = "observation.state";

struct Server {
    child: Child,
    url: String,
    _desk: Rc<Desk>,
}

impl Server {
    fn start() -> Self {
        let desk = Desk::new();
        desk.run("train demo --config quick.toml --arms bc");
        Self::on(desk)
    }

    fn on(desk: Desk) -> Self {
        Self::with(desk.into(), "")
    }

    fn with(desk: Rc<Desk>, options: &str) -> Self {
        let mut command = desk.command(&format!("serve runs/demo/policies/bc --port 0{options}"));
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let url = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { child, url, _desk: desk }
    }

    fn stream(&self) -> TcpStream {
        TcpStream::connect(self.url.trim_start_matches("ws://")).unwrap()
    }

    fn connect(&self) -> (WebSocket<TcpStream>, Value) {
        let mut socket = tungstenite::client(&self.url, self.stream()).unwrap().0;
        let metadata = rmp_serde::from_slice(&socket.read().unwrap().into_data()).unwrap();
        (socket, metadata)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

/// From the middle of the demo.
const POSE: [f64; 6] = [21., -5., 20., 75., 0., 19.];
const SCENE: [f64; 10] = [0.2, -0.05, 0.03, 0.21, -0.04, 0., -0.01, -0.04, 0.01, -0.03];

fn observation(state: impl serde::Serialize) -> Vec<u8> {
    message(&[(STATE, text(state)), ("observation.environment_state", text(SCENE))])
}

fn text(value: impl serde::Serialize) -> Vec<u8> {
    rmp_serde::to_vec(&value).unwrap()
}

/// Msgpack by hand, since JSON has no bytes.
fn message(fields: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let pairs = fields.iter().flat_map(|(key, value)| [text(key), value.clone()].concat());
    [0x80 + fields.len() as u8].into_iter().chain(pairs).collect()
}

fn array(dtype: &str, shape: &[usize], data: &[u8]) -> Vec<u8> {
    let bytes = |bytes: &[u8]| [&[0xc6], &(bytes.len() as u32).to_be_bytes()[..], bytes].concat();
    [vec![0x83], bytes(b"dtype"), text(dtype), bytes(b"shape"), text(shape), bytes(b"data"), bytes(data)]
        .concat()
}

/// With a square frame of this `side`.
fn seen(side: usize, prompt: &str) -> Vec<u8> {
    let frame = array("|u1", &[side, side, 3], &Vec::from_iter((0..3 * side * side).map(|at| at as u8)));
    message(&[(STATE, text(POSE)), ("prompt", text(prompt)), ("observation.images.front", frame)])
}

fn actions(reply: &[u8], count: usize) -> Vec<f32> {
    let data = reply.windows(4).position(|key| key == b"data").unwrap() + 6;
    reply[data..][..4 * count].as_chunks().0.iter().map(|&value| f32::from_le_bytes(value)).collect()
}

/// The reply without its timing, or the server's complaint.
fn ask(socket: &mut WebSocket<TcpStream>, message: Vec<u8>) -> Result<Vec<u8>, String> {
    socket.send(Message::binary(message)).unwrap();
    match socket.read().unwrap() {
        Message::Binary(reply) => Ok(reply[..reply.len() - 8].to_vec()),
        other => Err(other.to_string()),
    }
}

#[test]
fn each_connection_gets_the_same_chunks_on_loopback() {
    let server = Server::start();
    assert!(server.url.starts_with("ws://127.0.0.1:"));
    let [(mut first, metadata), (mut second, _)] = [server.connect(), server.connect()];
    assert_eq!(
        (&metadata["actions"], &metadata["inputs"]["observation.state"]),
        (&json!([8, 6]), &json!([6]))
    );
    let chunk = ask(&mut first, observation(POSE)).unwrap();
    assert!(chunk.len() > 8 * 6 * 4 && chunk != ask(&mut first, observation(POSE)).unwrap());
    assert!(chunk == ask(&mut second, observation(POSE)).unwrap());
}

#[test]
fn stored_checkpoints_and_policies_still_open_and_agree() {
    ["tests/data/training-1", "tests/data/training-2"].into_iter().for_each(open_and_agree);
}

fn open_and_agree(fixture: &str) {
    let [stored, resumed] = [Desk::new(), Desk::new()];
    for desk in [&stored, &resumed] {
        copy(in_repository(fixture).as_ref(), &desk.path("runs/demo"));
    }
    std::fs::remove_dir_all(resumed.path("runs/demo/policies")).unwrap();
    assert!(
        resumed.run("train demo --config runs/demo/config.toml").stderr.contains("Resuming after step 20")
    );
    let [(stored, stored_limits), (resumed, resumed_limits)] = [stored, resumed].map(|desk| {
        let server = Server::on(desk);
        let (mut socket, metadata) = server.connect();
        let limits: Vec<[f32; 2]> = serde_json::from_value(metadata["action_limits"].clone()).unwrap();
        let count = metadata["actions"][0].as_u64().unwrap() as usize * limits.len();
        (actions(&ask(&mut socket, observation(POSE)).unwrap(), count), limits)
    });
    // A policy of format 1 has no ranges stored, so its limits are not those of a new export.
    let within = |targets: &[f32], limits: &[[f32; 2]]| {
        Vec::from_iter(targets.iter().zip(limits.iter().cycle()).map(|(x, &[low, high])| x.clamp(low, high)))
    };
    assert_eq!(within(&stored, &resumed_limits), within(&resumed, &stored_limits));
}

#[test]
fn bad_messages_are_named_and_survived() {
    let server = Server::start();
    let (mut socket, _) = server.connect();
    let nested = [&[0x81, 0xa1, b'x'][..], &[0x91; 100_000]].concat();
    for (message, complaint) in [
        (vec![], "cannot read"),
        (vec![0x80], "lacks observation.state"),
        (nested, "depth"),
        (observation(&POSE[..5]), "6"),
        (observation([1e300; 6]), "is inf, far outside"),
        (observation([1e30; 6]), "value 0 of the state is 1e30, far outside"),
        (observation(POSE.map(|degrees| 2048. + degrees * 11.4)), "check the units"),
        (
            message(&[
                (STATE, array("<f4", &[2, 3], &[0; 24])),
                ("observation.environment_state", text(SCENE)),
            ]),
            "has 2 dimensions",
        ),
        (observation("up"), "must be numbers"),
        (observation(vec![0; 5000]), "at most 4096"),
    ] {
        let error = ask(&mut socket, message).unwrap_err();
        assert!(error.contains(complaint), "no {complaint:?} in {error:?}");
    }
    let mut rng = ChaCha8Rng::seed_from_u64(0);
    for _ in 0..300 {
        let mut message = observation(POSE);
        let at = rng.random_range(0..message.len());
        message[at] = rng.random();
        // Any answer will do; `ask` fails if there is none.
        ask(&mut socket, message).ok();
    }

    // The header of a masked binary frame of a terabyte.
    let header = [&[0x82, 0xff][..], &(1u64 << 40).to_be_bytes(), &[0; 4]].concat();
    socket.get_mut().write_all(&header).unwrap();
    assert!(socket.read().unwrap().to_string().contains("at most 32 MiB"));
    server.stream().write_all(b"not a handshake\r\n\r\n").unwrap();
    let mut from_a_page = server.url.as_str().into_client_request().unwrap();
    from_a_page.headers_mut().insert("origin", "http://localhost".parse().unwrap());
    assert!(tungstenite::client(from_a_page, server.stream()).is_err());

    assert!(ask(&mut server.connect().0, observation(POSE)).is_ok());
}

#[test]
fn the_default_precision_moves_smolvla_a_tenth_as_far_as_another_seed_does() {
    let desk = Rc::new(Desk::new());
    desk.configure(TINY_SMOLVLA);
    desk.run("train demo --config quick.toml --policy smolvla --arms bc --steps 1");

    let [exact, default, reseeded] = [" --precision f32", "", " --precision f32 --seed 1"].map(|options| {
        let server = Server::with(desk.clone(), options);
        actions(&ask(&mut server.connect().0, seen(64, "Put the cube down")).unwrap(), 4 * 6)
    });
    let moved = |actions: Vec<f32>| actions.iter().zip(&exact).map(|(a, b)| (a - b).abs()).sum::<f32>();
    let [default, reseeded] = [default, reseeded].map(moved);
    assert!(default < reseeded / 10., "{default} against {reseeded}");
}

#[test]
fn a_tiny_frame_and_an_empty_prompt_are_refused() {
    let desk = Desk::new();
    desk.configure(TINY_SMOLVLA);
    desk.run("train demo --config quick.toml --policy smolvla --arms bc --steps 1");
    let server = Server::on(desk);
    let (mut socket, _) = server.connect();
    assert!(ask(&mut socket, seen(1, "Wave")).unwrap_err().contains("at least 64 pixels"));
    assert!(ask(&mut socket, seen(64, " ")).unwrap_err().contains("the prompt is empty"));
    assert!(ask(&mut socket, seen(224, "Wave")).is_ok());
}

#[test]
fn no_target_strays_far_from_the_demonstrated_range() {
    let server = Server::start();
    let (mut socket, metadata) = server.connect();
    let limits: Vec<[f32; 2]> = serde_json::from_value(metadata["action_limits"].clone()).unwrap();
    let wild =
        [(STATE, text(POSE)), ("observation.environment_state", text(SCENE)), ("noise", text(vec![1e3; 48]))];
    let targets = actions(&ask(&mut socket, message(&wild)).unwrap(), 48);
    let pairs = || targets.iter().zip(limits.iter().cycle());
    assert!(pairs().all(|(target, [low, high])| (low..=high).contains(&target) && high - low < 200.));
    assert!(pairs().any(|(target, limits)| limits.contains(target)), "{targets:?} within {limits:?}");
}

#[test]
fn idle_clients_give_way_and_a_health_check_is_answered() {
    let server = Server::start();
    let (mut robot, _) = server.connect();
    ask(&mut robot, observation(POSE)).unwrap();
    let _idle = Vec::from_iter((0..40).map(|_| (server.connect(), server.stream())));
    assert!(ask(&mut robot, observation(POSE)).is_ok());

    // Those that have asked once give way too, the idlest first.
    let mut resting = Vec::from_iter((0..16).map(|_| {
        let (mut socket, _) = server.connect();
        ask(&mut socket, observation(POSE)).unwrap();
        socket
    }));
    assert!(robot.read().is_err() && ask(&mut resting[0], observation(POSE)).is_ok());

    let (mut stream, mut reply) = (server.stream(), String::new());
    stream.write_all(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
    stream.read_to_string(&mut reply).unwrap();
    assert!(reply.starts_with("HTTP/1.1 200 OK") && reply.ends_with("OK\n"), "{reply}");
}

#[test]
fn a_command_is_printed_once_the_policy_has_learned_and_only_for_the_arms_own_joints() {
    let desk = Desk::new();
    std::fs::write(desk.path("quick.toml"), desk.text("quick.toml").replace("width = 32", "width = 128"))
        .unwrap();
    let train = |steps| desk.run(&format!("train demo --config quick.toml --arms bc --steps {steps}")).stdout;
    let early = train(1);
    assert!(
        early.contains("No command for bc")
            && early.contains("none were held out")
            && !early.contains("awr serve"),
        "{early}"
    );
    assert!(train(1500).contains("\n  awr serve runs/demo/policies/bc\n"));

    let info = String::from_utf8(desk.read("demo/meta/info.json")).unwrap();
    let swapped =
        info.replace("wrist_roll", "@").replace("elbow_flex", "wrist_roll").replace('@', "elbow_flex");
    std::fs::write(desk.path("demo/meta/info.json"), swapped).unwrap();
    let text = train(1500);
    assert!(text.contains("has its joints in the order") && !text.contains("\n  awr serve"), "{text}");
}
