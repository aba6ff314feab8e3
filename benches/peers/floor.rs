//! The least that a webhook can do with our libraries: read a review's uid, and allow it.

use std::{
    net::{SocketAddr, TcpStream},
    path::PathBuf,
    process::Command,
};

use anyhow::Result;
use bytes::Bytes;
use http::{Request, Response, header::CONTENT_TYPE};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use serde::Deserialize;
use tokio::net::TcpListener;

use crate::measure::{
    load::Endpoint,
    process::{Process, free_address},
    tls::{self, Certificates},
};

#[derive(clap::Args)]
pub struct Args {
    address: SocketAddr,
    cert: PathBuf,
    key: PathBuf,
}

/// In a process of its own, so that `/proc` tells its cost from the load generator's.
pub fn start(certificates: &Certificates) -> Result<(Process, Endpoint)> {
    let address = free_address()?;
    let mut command = Command::new(std::env::current_exe()?);
    command.arg("floor").arg(address.to_string()).arg(&certificates.cert).arg(&certificates.key);
    let mut process = Process::start(&mut command)?;
    process.until("the floor to listen", || Ok(TcpStream::connect(address).is_ok()))?;
    let endpoint = Endpoint::new(address.port(), &certificates.ca, process.meter());
    Ok((process, endpoint))
}

pub fn run(args: &Args) -> Result<()> {
    tokio::runtime::Runtime::new()?.block_on(async {
        tls::serve(TcpListener::bind(args.address).await?, tls::acceptor(&args.cert, &args.key)?, allow).await;
        Ok(())
    })
}

async fn allow(request: Request<Incoming>) -> Result<Response<Full<Bytes>>> {
    #[derive(Deserialize)]
    struct Review<'a> {
        #[serde(borrow)]
        request: Uid<'a>,
    }
    #[derive(Deserialize)]
    struct Uid<'a> {
        uid: &'a str,
    }

    let body = request.into_body().collect().await?.to_bytes();
    let uid = serde_json::from_slice::<Review>(&body)?.request.uid;
    let answer = format!(
        r#"{{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":{{"uid":"{uid}","allowed":true}}}}"#
    );
    Ok(Response::builder().header(CONTENT_TYPE, "application/json").body(answer.into())?)
}
