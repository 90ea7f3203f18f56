use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::time::Duration;

use crate::support::*;

const BUILD_ID: &str = "0123456789abcdef";

/// A stripped program, and the variables that name a server with its debug file. If `is_slow`, the
/// server answers nothing until the program has ended, so whoever waits for it never gets the file.
fn with_server(flags: &str, is_slow: bool) -> (Sandbox, String) {
    let sandbox = Sandbox::new();
    sandbox.run(&format!(
        "gcc -O2 -g {flags} -Wl,--build-id=0x{BUILD_ID} $SRC/outputs/hidden.c -o prog
        objcopy --only-keep-debug prog served; strip prog"
    ));
    let (file, ended) = (std::fs::read(sandbox.path("served")).unwrap(), sandbox.path("ended"));
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: String = lines.take_while(|line| !line.is_empty()).collect();
            while is_slow && !ended.exists() && ended.with_file_name("").exists() {
                std::thread::sleep(Duration::from_millis(10));
            }
            let is_ours = head.contains(&format!("{BUILD_ID}/debuginfo"));
            let (status, body) = if is_ours { (200, &file[..]) } else { (404, &[][..]) };
            _ = write!(stream, "HTTP/1.0 {status} -\r\nContent-Length: {}\r\n\r\n", body.len());
            _ = stream.write_all(body);
        }
    });
    (sandbox, format!("no_proxy=127.0.0.1 DEBUGINFOD_URLS=http://{address}"))
}

#[test]
fn a_slow_server_holds_nothing_up_and_still_gives_its_names() {
    for runner in crate::RUNNERS.iter().filter(|it| !it.starts_with("probe")) {
        // A sampler then looks for unwind information in the debug file too.
        let flags = if runner.starts_with("step") { "" } else { "-fno-asynchronous-unwind-tables" };
        let (sandbox, server) = with_server(flags, true);
        let outcome = sandbox.run(&format!("{server} arcprof {runner} -- ./prog"));
        assert!(!outcome.stderr.contains("cannot use"), "{runner}: {outcome:?}");
        let report = sandbox.report("out");
        assert!(report.own("hidden") > 0.5, "{runner}: {}", report.0);
        assert_eq!(sandbox.files("out"), ["out"]);
    }
}

#[test]
fn top_shows_names_when_they_come() {
    let (sandbox, server) = with_server("", true);
    // The shell lives on until a table has the name, or for two minutes.
    sandbox.run(&format!(
        "{server} arcprof top --batch --interval 0.2 -o out -- sh -c \
            './prog; for i in $(seq 600); do grep -q \" hidde[n]\" tables && exit; sleep 0.2; done; exit 1' > tables"
    ));
    assert!(sandbox.report("out").find("hidden").is_some());
}

#[test]
#[cfg(target_arch = "x86_64")]
fn names_that_must_be_known_are_downloaded_before_the_program_starts() {
    let (sandbox, server) = with_server("-DBRIEF", false);
    let hits = sandbox.run(&format!("{server} arcprof probe 'hidden rounds' -- env ./prog")).stdout;
    assert!(hits.contains("rounds=1234"), "{hits}");
    sandbox.run(&format!("rm -r .cache; {server} arcprof step --function hidden -- ./prog"));
    assert_eq!(sandbox.report("").calls("hidden"), Some(1));
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_probe_does_not_hold_the_program_for_a_file_that_it_learns_of_late() {
    let (sandbox, server) = with_server("-DBRIEF", true);
    let outcome = sandbox.run(&format!("{server} arcprof probe fclose -- ./prog"));
    assert!(!outcome.stderr.contains("cannot use"), "{outcome:?}");

    let (sandbox, server) = with_server("-DBRIEF", false);
    let probe = format!("{server} arcprof probe 'hidden rounds' -- sh -c './prog; true'");
    sandbox.fails(&probe, 1, &["run this again"]);
    assert!(sandbox.run(&probe).stdout.contains("rounds=1234"));
}
