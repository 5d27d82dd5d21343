//! One HTTP request a connection, with no body.

use std::{
    io::{Read, Write},
    net::TcpStream,
    time::Duration,
};

use anyhow::{Result, ensure};
use httparse::{EMPTY_HEADER, Header};

/// Of a request, in bytes. Other programs on this machine share its cookies, so they may be many.
const LIMIT: usize = 32 << 10;
const PATIENCE: Duration = Duration::from_secs(10);
/// No other page may frame ours, embed its images, or learn its address.
const GUARDS: &str = "Content-Security-Policy: frame-ancestors 'none'\r\nCross-Origin-Resource-Policy: same-origin\r\n\
    Referrer-Policy: same-origin\r\nX-Content-Type-Options: nosniff\r\nCache-Control: no-store\r\nConnection: close";

pub struct Request<'a> {
    pub method: &'a str,
    pub path: &'a str,
    headers: &'a [Header<'a>],
}

impl Request<'_> {
    /// Whether it is addressed to this machine by that name, and sent by no other site's page. The port may be
    /// that of an SSH tunnel.
    pub fn is_our_own(&self) -> bool {
        let header =
            |name| self.headers.iter().find(|it| it.name.eq_ignore_ascii_case(name)).map(|it| it.value);
        let host = header("host").unwrap_or_default();
        matches!(host.split(|&byte| byte == b':').next(), Some(b"127.0.0.1" | b"localhost"))
            && header("origin").is_none_or(|origin| origin.strip_prefix(b"http://") == Some(host))
    }
}

pub struct Response {
    status: &'static str,
    kind: &'static str,
    body: Vec<u8>,
}

impl Response {
    pub fn ok(kind: &'static str, body: Vec<u8>) -> Self {
        Self { status: "200 OK", kind, body }
    }

    pub fn refusal(status: &'static str, reason: &str) -> Self {
        Self { status, kind: "text/plain; charset=utf-8", body: reason.into() }
    }
}

pub fn exchange(mut stream: TcpStream, answer: impl FnOnce(&Request) -> Response) -> Result<()> {
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))?;
    let (mut bytes, mut len) = (vec![0; LIMIT], 0);
    let Response { status, kind, body } = loop {
        let more = stream.read(&mut bytes[len..])?;
        ensure!(more > 0, "the request is cut short, or too long");
        len += more;
        let mut headers = [EMPTY_HEADER; 64];
        let mut parsed = httparse::Request::new(&mut headers);
        if parsed.parse(&bytes[..len])?.is_complete() {
            let [method, path] = [parsed.method, parsed.path].map(Option::unwrap_or_default);
            break answer(&Request { method, path, headers: parsed.headers });
        }
    };
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {}\r\n{GUARDS}\r\n\r\n",
        body.len()
    );
    Ok(stream.write_all(&[head.into(), body].concat())?)
}
