//! `awr serve`: a policy behind openpi's websocket protocol.
//!
//! The server speaks first, with its metadata. Each binary message after that is an observation, answered
//! by a binary message of actions or by a text message that says what was wrong.

mod message;
mod observation;

use std::{
    net::{IpAddr, TcpListener, TcpStream},
    sync::atomic::{AtomicUsize, Ordering},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use awr_run::{Config, inference::Inference};
use clap::Args;
use tungstenite::{
    Error, Message,
    handshake::server::{Callback, ErrorResponse, Request, Response},
    http::StatusCode,
    protocol::WebSocketConfig,
};

use crate::terminal::{self, Terminal};

/// In bytes: four raw 1080p frames fit.
const MESSAGE_LIMIT: usize = 32 << 20;
const CONNECTION_LIMIT: usize = 16;
/// For a client to finish its handshake, or to take a reply.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Args)]
pub struct Address {
    /// Anyone who can reach this address can use the policy
    #[arg(long, default_value = "127.0.0.1")]
    pub host: IpAddr,
    /// 0 takes any free port
    #[arg(long, default_value_t = 8000)]
    pub port: u16,
    /// Each connection's noise starts from this
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
}

pub fn serve(policy: &str, address: &Address, config: &Config) -> Result<()> {
    let policy = Inference::load(policy, config, &Terminal::default())?;
    let Address { host, port, seed } = *address;
    let listener = TcpListener::bind((host, port))
        .with_context(|| format!("cannot listen on {host} port {port}; choose another --host or --port"))?;
    terminal::result(format_args!("ws://{}", listener.local_addr()?))?;

    let (policy, open) = (&policy, &AtomicUsize::new(0));
    std::thread::scope(|scope| {
        for stream in listener.incoming().flatten() {
            if open.load(Ordering::Relaxed) >= CONNECTION_LIMIT {
                terminal::note(format_args!("Refused a client: {CONNECTION_LIMIT} are connected already"));
                continue;
            }
            open.fetch_add(1, Ordering::Relaxed);
            scope.spawn(move || {
                if let Err(error) = converse(stream, policy, seed) {
                    terminal::note(format_args!("Lost a client: {error:#}"));
                }
                open.fetch_sub(1, Ordering::Relaxed);
            });
        }
    });
    Ok(())
}

/// Any web page may open a websocket to this machine. Browsers name the page; robot clients name none.
struct RefuseBrowsers;

impl Callback for RefuseBrowsers {
    fn on_request(self, request: &Request, response: Response) -> Result<Response, ErrorResponse> {
        if !request.headers().contains_key("origin") {
            return Ok(response);
        }
        let mut refusal = ErrorResponse::new(Some("awr serve does not answer web pages".into()));
        *refusal.status_mut() = StatusCode::FORBIDDEN;
        Err(refusal)
    }
}

fn converse(stream: TcpStream, policy: &Inference, mut seed: u64) -> Result<()> {
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))?;
    let limits =
        WebSocketConfig::default().max_message_size(Some(MESSAGE_LIMIT)).max_frame_size(Some(MESSAGE_LIMIT));
    let mut socket = tungstenite::accept_hdr_with_config(stream, RefuseBrowsers, Some(limits))
        .map_err(|error| anyhow!("no websocket handshake: {error}"))?;
    // A robot may rest between episodes for as long as it likes.
    socket.get_ref().set_read_timeout(None)?;
    socket.send(Message::binary(rmp_serde::to_vec_named(&observation::metadata(policy))?))?;
    loop {
        let reply = match socket.read() {
            Ok(Message::Binary(bytes)) => {
                let start = Instant::now();
                observation::answer(policy, &bytes, seed)
                    .and_then(|actions| message::reply(&actions, start.elapsed()))
            }
            Ok(Message::Text(_)) => Err(anyhow!("send each observation as a binary msgpack message")),
            Ok(_) => continue,
            Err(
                Error::ConnectionClosed
                | Error::Protocol(tungstenite::error::ProtocolError::ResetWithoutClosingHandshake),
            ) => return Ok(()),
            Err(Error::Capacity(_)) => {
                let refusal = format!("a message may hold at most {} MiB", MESSAGE_LIMIT >> 20);
                socket.send(Message::text(&refusal))?;
                return Err(anyhow!(refusal));
            }
            Err(error) => return Err(error.into()),
        };
        seed = seed.wrapping_add(reply.is_ok().into());
        socket.send(reply.map_or_else(|error| Message::text(format!("{error:#}")), Message::binary))?;
    }
}
