//! `awr serve`: a policy behind openpi's websocket protocol.
//!
//! The server speaks first, with its metadata. Each binary message after that is an observation, answered
//! by a binary message of actions or by a text message that says what was wrong.

mod message;
mod observation;

use std::{
    io::{Read, Write},
    net::{IpAddr, TcpListener, TcpStream},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use awr_run::{Config, inference::Inference};
use clap::Args;
use tungstenite::{
    Error, Message, WebSocket,
    handshake::server::{Callback, ErrorResponse, Request, Response},
    http::StatusCode,
    protocol::WebSocketConfig,
};

use crate::{
    slots::{Slot, Slots},
    terminal::{self, Terminal},
};

/// In bytes: four raw 1080p frames fit.
const MESSAGE_LIMIT: usize = 32 << 20;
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

    // Connections that have yet to say what they want have places of their own, and so displace no client.
    let (policy, arrivals, clients) = (&policy, &Slots::default(), &Slots::default());
    std::thread::scope(|scope| {
        for stream in listener.incoming().flatten() {
            let arrival = arrivals.take(&stream);
            scope.spawn(move || {
                let serve = || {
                    let Some(socket) = arrival.and_then(|_place| greet(stream))? else { return Ok(()) };
                    let slot = clients.take(socket.get_ref())?;
                    converse(socket, &slot, policy, seed)
                };
                serve().unwrap_or_else(|error| terminal::note(format_args!("Lost a client: {error:#}")));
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

/// `None` for a health check, which is answered as openpi's server answers it.
fn greet(mut stream: TcpStream) -> Result<Option<WebSocket<TcpStream>>> {
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))?;
    let mut request = [0; 4096];
    let length = stream.peek(&mut request).context("it sent nothing")?;
    if request[..length].starts_with(b"GET /healthz ") {
        // Closing with the request unread would reset the connection.
        stream.read_exact(&mut request[..length])?;
        stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 3\r\nConnection: close\r\n\r\nOK\n")?;
        return Ok(None);
    }
    let limits =
        WebSocketConfig::default().max_message_size(Some(MESSAGE_LIMIT)).max_frame_size(Some(MESSAGE_LIMIT));
    let socket = tungstenite::accept_hdr_with_config(stream, RefuseBrowsers, Some(limits))
        .map_err(|error| anyhow!("no websocket handshake: {error}"))?;
    // A robot may rest between episodes for as long as no other needs its place.
    socket.get_ref().set_read_timeout(None)?;
    Ok(Some(socket))
}

fn converse(
    mut socket: WebSocket<TcpStream>,
    slot: &Slot,
    policy: &Inference,
    first_seed: u64,
) -> Result<()> {
    let mut seed = first_seed;
    socket.send(Message::binary(rmp_serde::to_vec_named(&observation::metadata(policy))?))?;
    loop {
        let reply = match socket.read() {
            Ok(Message::Binary(bytes)) => {
                let start = Instant::now();
                slot.busy(|| observation::answer(policy, &bytes, seed, seed == first_seed))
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
