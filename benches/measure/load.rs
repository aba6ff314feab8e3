//! A closed-loop HTTP/1.1 load generator. It shares the cores with the server, so it does as little as it can.

use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use futures::{TryStreamExt, future::try_join_all, stream::FuturesUnordered};
use lab::{Http, pki};
use memchr::memmem;
use rustls::ClientConfig;
use serde_json::Value;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::{Instant, timeout},
};
use tokio_rustls::{TlsConnector, client::TlsStream};

use super::process::Meter;
use crate::report::percentile;

#[derive(Clone)]
pub struct Endpoint {
    address: SocketAddr,
    tls: Arc<ClientConfig>,
    pub meter: Meter,
}

/// In seconds.
pub struct Round {
    pub cpu_each: f64,
    pub p99: f64,
}

pub struct Load<'a> {
    pub path: &'a str,
    pub body: &'a Value,
    /// Every answer must hold this text.
    pub expect: &'a str,
    pub connections: usize,
    pub length: Duration,
}

impl Endpoint {
    /// `ca` is PEM.
    pub fn new(port: u16, ca: &str, meter: Meter) -> Self {
        Self { address: (Ipv4Addr::LOCALHOST, port).into(), tls: pki::client_config(ca, None), meter }
    }

    pub fn ask(&self, path: &str, body: &Value) -> Result<Value> {
        let reply = Http::new(self.address.port(), Some(self.tls.clone())).post(path, body.to_string());
        ensure!(reply.is_ok(), "{path} gave {reply}");
        Ok(reply.body)
    }

    /// From one thread, which leaves the other cores to the server.
    pub fn round(&self, load: &Load) -> Result<Round> {
        let patience = load.length + Duration::from_secs(30);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(async { timeout(patience, self.drive(load)).await }).context("a request got no answer")?
    }

    /// Handshakes are left out: the API server and the scheduler keep their connections.
    async fn drive(&self, load: &Load<'_>) -> Result<Round> {
        let (request, expected) = (request(load.path, load.body), memmem::Finder::new(load.expect));
        let mut connections = try_join_all((0..load.connections).map(|_| self.connect())).await?;
        let (cpu, end) = (self.meter.cpu()?, Instant::now() + load.length);
        let repeat = async |connection: &mut Connection| {
            let mut latencies = Vec::new();
            while let Some(sent) = Some(Instant::now()).filter(|now| *now < end) {
                let answer = connection.exchange(&request).await?;
                latencies.push(sent.elapsed().as_secs_f64());
                ensure!(expected.find(answer).is_some(), "wrong answer: {}", String::from_utf8_lossy(answer));
            }
            Ok(latencies)
        };
        let latencies: Vec<f64> =
            connections.iter_mut().map(repeat).collect::<FuturesUnordered<_>>().try_concat().await?;
        Ok(Round { cpu_each: (self.meter.cpu()? - cpu) / latencies.len() as f64, p99: percentile(&latencies, 0.99) })
    }

    async fn connect(&self) -> Result<Connection> {
        let socket = TcpStream::connect(self.address).await?;
        socket.set_nodelay(true)?;
        Ok(Connection {
            stream: TlsConnector::from(self.tls.clone()).connect(self.address.ip().into(), socket).await?,
            buffer: Vec::new(),
        })
    }
}

fn request(path: &str, body: &Value) -> Vec<u8> {
    let body = body.to_string();
    let headers = "Host: 127.0.0.1\r\nAccept: application/json, */*\r\nContent-Type: application/json";
    format!("POST {path} HTTP/1.1\r\n{headers}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).into_bytes()
}

struct Connection {
    stream: TlsStream<TcpStream>,
    buffer: Vec<u8>,
}

impl Connection {
    /// The body of a 200 answer.
    async fn exchange(&mut self, request: &[u8]) -> Result<&[u8]> {
        self.stream.write_all(request).await?;
        self.stream.flush().await?;
        self.buffer.clear();
        let start = loop {
            self.fill().await?;
            if let Some(end) = memmem::find(&self.buffer, b"\r\n\r\n") {
                break end + 4;
            }
        };
        let head = str::from_utf8(&self.buffer[..start])?;
        let mut headers = head.lines().filter_map(|line| line.split_once(':'));
        let Some((_, length)) = headers.find(|(name, _)| name.eq_ignore_ascii_case("content-length")) else {
            bail!("the answer has no Content-Length: {head}");
        };
        let end = start + length.trim().parse::<usize>()?;
        while self.buffer.len() < end {
            self.fill().await?;
        }
        ensure!(self.buffer.starts_with(b"HTTP/1.1 200"), "{}", String::from_utf8_lossy(&self.buffer));
        Ok(&self.buffer[start..end])
    }

    async fn fill(&mut self) -> Result<()> {
        self.buffer.reserve(16 << 10);
        ensure!(self.stream.read_buf(&mut self.buffer).await? > 0, "the server closed the connection");
        Ok(())
    }
}
