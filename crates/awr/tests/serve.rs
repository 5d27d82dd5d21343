//! `awr serve`, through a socket. `scripts/parity serve` checks it with openpi's own client.

mod common;

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpStream,
    process::{Child, Stdio},
    rc::Rc,
};

use common::{Desk, TINY_SMOLVLA, copy, in_repository};
use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};
use serde_json::{Value, json};
use tungstenite::{Message, WebSocket, client::IntoClientRequest};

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

fn observation(state: impl serde::Serialize) -> Vec<u8> {
    let environment = [0.1; 10];
    rmp_serde::to_vec(&json!({"observation.state": state, "observation.environment_state": environment}))
        .unwrap()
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
    let chunk = ask(&mut first, observation([1.; 6])).unwrap();
    assert!(chunk.len() > 8 * 6 * 4 && chunk != ask(&mut first, observation([1.; 6])).unwrap());
    assert!(chunk == ask(&mut second, observation([1.; 6])).unwrap());
}

#[test]
fn a_checkpoint_and_a_policy_of_format_1_still_open_and_agree() {
    let [stored, resumed] = [Desk::new(), Desk::new()];
    for desk in [&stored, &resumed] {
        copy(in_repository("tests/data/training-1").as_ref(), &desk.path("runs/demo"));
    }
    std::fs::remove_dir_all(resumed.path("runs/demo/policies")).unwrap();
    assert!(
        resumed.run("train demo --config runs/demo/config.toml").stderr.contains("Resuming after step 20")
    );
    let [stored, resumed] =
        [stored, resumed].map(|desk| ask(&mut Server::on(desk).connect().0, observation([1.; 6])).unwrap());
    assert!(stored == resumed);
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
        (observation([1.; 5]), "6"),
        (observation([1e300; 6]), "finite"),
        (observation("up"), "must be numbers"),
        (observation(vec![0; 5000]), "at most 4096"),
    ] {
        let error = ask(&mut socket, message).unwrap_err();
        assert!(error.contains(complaint), "no {complaint:?} in {error:?}");
    }
    let mut rng = ChaCha8Rng::seed_from_u64(0);
    for _ in 0..300 {
        let mut message = observation([1.; 6]);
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

    assert!(ask(&mut server.connect().0, observation([1.; 6])).is_ok());
}

#[test]
fn smolvla_acts_by_default_as_it_does_in_f32() {
    let desk = Rc::new(Desk::new());
    desk.configure(TINY_SMOLVLA);
    desk.run("train demo --config quick.toml --policy smolvla --arms bc --steps 1");

    // Msgpack by hand, since JSON has no bytes: a map of three, whose last value is an 8 x 8 image.
    let text = |value: Value| rmp_serde::to_vec(&value).unwrap();
    let bytes = |bytes: &[u8]| [&[0xc4, bytes.len() as u8], bytes].concat();
    let message = [
        vec![0x83],
        text(json!("observation.state")),
        text(json!([1., 2., 3., 4., 5., 6.])),
        text(json!("prompt")),
        text(json!("Put the cube down")),
        text(json!("observation.images.front")),
        vec![0x84],
        [bytes(b"__ndarray__"), text(json!(true)), bytes(b"dtype"), text(json!("|u1"))].concat(),
        [bytes(b"shape"), text(json!([8, 8, 3])), bytes(b"data"), bytes(&Vec::from_iter(0..192))].concat(),
    ];
    let [exact, default, int16] = [" --precision f32", "", " --precision int16"].map(|options| {
        let server = Server::with(desk.clone(), options);
        let reply = ask(&mut server.connect().0, message.concat()).unwrap();
        let data = reply.windows(4).position(|key| key == b"data").unwrap() + 6;
        Vec::from_iter(
            reply[data..][..4 * 6 * 4].as_chunks().0.iter().map(|&value| f32::from_le_bytes(value)),
        )
    });
    let moved = |actions: Vec<f32>| actions.iter().zip(&exact).map(|(a, b)| (a - b).abs()).sum::<f32>();
    let [default, int16] = [default, int16].map(moved);
    assert!(default < int16 / 10., "{default} against {int16}");
}
