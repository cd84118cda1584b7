//! gRPC checks, against health servers that the test runs on the task's behalf.

use std::sync::{
    Arc,
    atomic::{AtomicU8, Ordering},
};

use drayman_harness::{Cluster, shell_job, wait_for};
use rustls::{ServerConfig, pki_types::PrivateKeyDer};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
    runtime::Runtime,
};
use tokio_rustls::TlsAcceptor;
use ureq::http::{HeaderMap, Response};

use super::{SMALL, await_instances, patient_cluster, text};

const SERVING: u8 = 1;
const NOT_SERVING: u8 = 2;

/// It knows itself, which always serves, and `db`, which has `status`.
async fn answer(stream: impl AsyncRead + AsyncWrite + Unpin, status: Arc<AtomicU8>) -> Option<()> {
    let mut connection = h2::server::handshake(stream).await.ok()?;
    let (request, mut reply) = connection.accept().await?.ok()?;
    tokio::spawn(async move {
        let (head, mut body) = request.into_parts();
        let is_right =
            head.uri.path() == "/grpc.health.v1.Health/Check" && head.headers["content-type"] == "application/grpc";
        let status = match &body.data().await.filter(|_| is_right)?.ok()?[..] {
            b"\0\0\0\0\x02\x0a\0" => SERVING,
            b"\0\0\0\0\x04\x0a\x02db" => status.load(Ordering::Relaxed),
            _ => {
                let head = Response::builder().header("grpc-status", "5").header("grpc-message", "unknown%20service");
                return reply.send_response(head.body(()).unwrap(), true).ok().map(drop);
            }
        };
        let mut stream = reply.send_response(Response::new(()), false).ok()?;
        stream.send_data(vec![0, 0, 0, 0, 2, 8, status].into(), false).ok()?;
        stream.send_trailers(HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())])).ok()
    });
    connection.accept().await.map(drop)
}

/// Gives its port.
fn serve(runtime: &Runtime, cluster: &Cluster, tls: Option<TlsAcceptor>, status: &Arc<AtomicU8>) -> u16 {
    let (listener, status) = (runtime.block_on(TcpListener::bind(cluster.address(0))).unwrap(), status.clone());
    let port = listener.local_addr().unwrap().port();
    runtime.spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let (tls, status) = (tls.clone(), status.clone());
            tokio::spawn(async move {
                let Some(tls) = tls else { return answer(stream, status).await };
                let stream = tls.accept(stream).await.ok()?;
                // As gRPC's own servers insist.
                stream.get_ref().1.alpn_protocol()?;
                answer(stream, status).await
            });
        }
    });
    port
}

fn acceptor() -> TlsAcceptor {
    let own = rcgen::generate_simple_self_signed(["db.test".to_owned()]).unwrap();
    let key = PrivateKeyDer::try_from(own.signing_key.serialize_der()).unwrap();
    #[expect(deprecated, reason = "ring is the only provider that is built")]
    let builder = ServerConfig::builder();
    let mut config = builder.with_no_client_auth().with_single_cert(vec![own.cert.der().clone()], key).unwrap();
    config.alpn_protocols.push(b"h2".to_vec());
    Arc::new(config).into()
}

#[test]
fn a_grpc_check_passes_while_its_service_is_serving_and_says_why_not() {
    let mut cluster = patient_cluster();
    cluster.add_agent("agent-1", "");
    let (runtime, status) = (Runtime::new().unwrap(), Arc::new(AtomicU8::new(SERVING)));
    let [plain, secure] = [None, Some(acceptor())].map(|tls| serve(&runtime, &cluster, tls, &status));
    let cases = [
        ("whole", plain, "", "gRPC SERVING"),
        ("db", plain, "grpc_service = \"${NOMAD_META_part}\"", "gRPC SERVING"),
        ("secure", secure, "grpc_use_tls = true\ntls_skip_verify = true", "gRPC SERVING"),
        ("unknown", plain, "grpc_service = \"other\"", "does not know that `grpc_service`): unknown service"),
        ("untrusted", secure, "grpc_use_tls = true\ntls_server_name = \"db.test\"", "TLS failed"),
        ("not-grpc", cluster.http_address().port(), "", "gRPC failed"),
    ];
    let service = |(name, port, keys, _): (&str, u16, &str, _)| {
        format!(
            "service {{\nname = {name:?}\nport = {port}\naddress = \"{}\"
             check {{\nname = {name:?}\ntype = \"grpc\"\ninterval = \"200ms\"\ntimeout = \"20s\"\n{keys}\n}}\n}}\n",
            cluster.address(0).ip()
        )
    };
    let group = cases.map(service).concat() + "meta { part = \"db\" }";
    cluster.submit(&shell_job("api", "service", "exec sleep 600", &group, SMALL));
    let alloc = cluster.await_allocs("api", "running", 1).remove(0);
    let await_output = |name: &str, words: &str| {
        wait_for(&format!("{name} to say {words}"), || {
            let checks = cluster.api().try_get(&format!("/v1/client/allocation/{}/checks", text(&alloc["ID"])))?;
            let check = checks.as_object()?.values().find(|check| check["Check"] == name)?;
            text(&check["Output"]).contains(words).then(|| check["Status"].clone())
        })
    };
    for (name, _, _, words) in cases {
        assert_eq!(await_output(name, words), if words == "gRPC SERVING" { "success" } else { "failure" });
    }
    await_instances(&cluster, "db", 1);
    status.store(NOT_SERVING, Ordering::Relaxed);
    assert_eq!(await_output("db", "gRPC NOT_SERVING"), "failure");
    await_instances(&cluster, "db", 0);
    await_instances(&cluster, "whole", 1);
}
