//! Servers that lack files, fail or stall, and the settings that all debuginfod clients obey.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use crate::support::*;

const BUILD_ID: &str = "0123456789abcdef";
/// It needs the debug file, and nothing else.
const COMMAND: &str = "arcprof probe -x prog -D hidden";

#[derive(Clone, Copy)]
enum Reply {
    File,
    /// The file, with nothing that tells its size beforehand.
    Unsized,
    /// Half of the file, and then the connection is closed.
    Half,
    /// Half of the file, and then silence until the client leaves.
    Stall,
    Silence,
    Status(u16),
}

struct Server {
    url: String,
    /// The head of each request, in lower case.
    requests: Arc<Mutex<Vec<String>>>,
}

impl Server {
    /// It gives `replies` in turn, and the last one from then on.
    fn start(sandbox: &Sandbox, replies: &'static [Reply]) -> Self {
        let file = std::fs::read(sandbox.path("served")).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let requests = Arc::<Mutex<Vec<String>>>::default();
        let log = requests.clone();
        std::thread::spawn(move || {
            for (count, stream) in listener.incoming().flatten().enumerate() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                log.lock().unwrap().push(head.join("\n").to_lowercase());
                _ = reply(stream, replies[count.min(replies.len() - 1)], &file);
            }
        });
        Self { url, requests }
    }

    fn asked(&self) -> usize {
        self.requests.lock().unwrap().len()
    }

    fn script(&self, settings: &str) -> String {
        format!("no_proxy=127.0.0.1 DEBUGINFOD_URLS={} {settings} {COMMAND}", self.url)
    }
}

fn reply(mut stream: TcpStream, reply: Reply, file: &[u8]) -> std::io::Result<()> {
    let sized = format!("HTTP/1.1 200 -\r\nContent-Length: {}\r\n\r\n", file.len());
    let (head, body) = match reply {
        Reply::File => (sized, file),
        Reply::Unsized => ("HTTP/1.0 200 -\r\n\r\n".into(), file),
        Reply::Half | Reply::Stall => (sized, &file[..file.len() / 2]),
        Reply::Silence => (String::new(), &[][..]),
        Reply::Status(status) => (format!("HTTP/1.0 {status} -\r\n\r\n"), &[][..]),
    };
    stream.write_all(&[head.as_bytes(), body].concat())?;
    if matches!(reply, Reply::Stall | Reply::Silence) {
        stream.read_to_end(&mut Vec::new())?;
    }
    Ok(())
}

fn stripped() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run(&format!(
        "gcc -O2 -g -Wl,--build-id=0x{BUILD_ID} $SRC/outputs/hidden.c -o prog
        objcopy --only-keep-debug prog served; strip prog"
    ));
    sandbox
}

fn cached() -> String {
    format!(".cache/debuginfod_client/{BUILD_ID}/debuginfo")
}

#[test]
fn a_miss_is_remembered_for_as_long_as_the_cache_says() {
    let sandbox = stripped();
    let server = Server::start(&sandbox, &[Reply::Status(404), Reply::Status(404), Reply::File]);
    let misses = |asked| {
        assert!(!sandbox.fails(&server.script(""), 1, &[]).stderr.contains("cannot use"));
        assert_eq!(server.asked(), asked);
    };
    misses(1);
    misses(1);
    assert_eq!(sandbox.path(&cached()).metadata().unwrap().len(), 0);
    sandbox.run(&format!("touch -d '-11 minutes' {}", cached()));
    misses(2);
    sandbox.write(".cache/debuginfod_client/cache_miss_s", "0\n");
    sandbox.run(&server.script(""));
}

#[test]
fn a_miss_of_another_client_is_believed_but_not_that_of_another_server() {
    let sandbox = stripped();
    let [lacking, having] =
        [&[Reply::Status(404)], &[Reply::File]].map(|it| Server::start(&sandbox, it));
    sandbox.fails(&lacking.script(""), 1, &[]);
    sandbox.run(&having.script(""));
    sandbox.write(&cached(), "");
    sandbox.fails(&having.script(""), 1, &[]);
    assert_eq!(having.asked(), 1);
}

#[test]
fn an_error_of_the_server_is_told_and_is_no_miss() {
    let sandbox = stripped();
    let server = Server::start(
        &sandbox,
        &[Reply::Status(503), Reply::Status(500), Reply::Half, Reply::File],
    );
    sandbox.fails(
        &server.script("DEBUGINFOD_RETRY_LIMIT=0"),
        1,
        &["cannot use", &server.url, "503"],
    );
    assert!(server.asked() == 1 && !sandbox.path(&cached()).exists());
    sandbox.run(&server.script(""));
    assert_eq!(server.asked(), 4);
}

#[test]
fn a_file_past_the_size_limit_is_not_kept() {
    for replies in [&[Reply::File], &[Reply::Unsized]] {
        let sandbox = stripped();
        let (server, size) =
            (Server::start(&sandbox, replies), sandbox.path("served").metadata().unwrap().len());
        let limited = |limit: u64| server.script(&format!("DEBUGINFOD_MAXSIZE={limit}"));
        sandbox.fails(&limited(size - 1), 1, &["larger than DEBUGINFOD_MAXSIZE"]);
        assert!(
            server.requests.lock().unwrap()[0]
                .contains(&format!("x-debuginfod-maxsize: {}", size - 1))
        );
        assert_eq!(sandbox.run("find .cache/debuginfod_client -type f").stdout, "");
        sandbox.run(&limited(size));
    }
}

#[test]
fn a_server_that_stalls_is_left_when_either_time_is_up() {
    let sandbox = stripped();
    for replies in [&[Reply::Silence], &[Reply::Stall]] {
        let server = Server::start(&sandbox, replies);
        sandbox.fails(&server.script("DEBUGINFOD_TIMEOUT=1"), 1, &["cannot use", "timed out"]);
        let whole = server.script("DEBUGINFOD_TIMEOUT=0 DEBUGINFOD_MAXTIME=1");
        sandbox.fails(&whole, 1, &["longer than DEBUGINFOD_MAXTIME"]);
        assert!(!sandbox.path(&cached()).exists());
    }
}

#[test]
fn headers_and_passwords_are_sent_but_not_shown() {
    let sandbox = stripped();
    let mut server = Server::start(&sandbox, &[Reply::Status(403)]);
    server.url = server.url.replace("//", "//me:secret@");
    sandbox.write("headers", "X-Team: tools\r\n  \nX-Token: a:b\n");
    let outcome = sandbox.fails(&server.script("DEBUGINFOD_HEADERS_FILE=headers"), 1, &["403"]);
    assert!(!outcome.stderr.contains("secret"));
    let head = server.requests.lock().unwrap()[0].clone();
    for line in ["x-team: tools", "x-token: a:b", "authorization: basic bwu6c2vjcmv0"] {
        assert!(head.lines().any(|it| it == line), "{head}");
    }
}

#[test]
fn a_proxy_is_used_for_its_own_scheme() {
    let sandbox = stripped();
    let [server, proxy] = [&[Reply::File]; 2].map(|it| Server::start(&sandbox, it));
    let through = |variable: &str| {
        sandbox.run(&format!(
            "rm -rf .cache; unset {{no,http,https,all}}_proxy {{NO,HTTP,HTTPS,ALL}}_PROXY
            {variable}={} DEBUGINFOD_URLS={} {COMMAND}",
            proxy.url, server.url
        ));
        (server.asked(), proxy.asked())
    };
    assert_eq!([through("https_proxy"), through("http_proxy")], [(1, 0), (1, 1)]);
    assert!(proxy.requests.lock().unwrap()[0].starts_with(&format!("get {}/buildid/", server.url)));
}

#[test]
fn a_folder_may_stand_for_a_server() {
    stripped().run(&format!(
        "install -D served 'my files/buildid/{BUILD_ID}/debuginfo'
        DEBUGINFOD_URLS=\"ima:ignore file://$PWD/none file://$PWD/my%20files/\" {COMMAND}"
    ));
}

#[test]
fn https_needs_a_certificate_that_the_system_trusts() {
    if !has_tools(&["openssl", "python3"]) {
        return;
    }
    let sandbox = stripped();
    let certify = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
    sandbox.run(&format!(
        "install -D served buildid/{BUILD_ID}/debuginfo
        for name in root other; do {certify} -subj /CN=$name -keyout $name.key -out $name.pem; done
        {certify} -subj /CN=server -keyout server.key -out server.pem -CA root.pem -CAkey root.key \
            -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    ));
    let trusting = |root: &str| {
        format!(
            "no_proxy=127.0.0.1 SSL_CERT_FILE={root}.pem python3 $SRC/outputs/serve_tls.py {COMMAND}"
        )
    };
    sandbox.fails(&trusting("other"), 1, &["cannot use", "certificate"]);
    sandbox.run(&trusting("root"));
}
