//! `record --push`, against a receiver on loopback.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::support::*;
use crate::windows::{windows, with_programs};

const SECRET: &str = "s3cr3t-t0ken";
/// It writes one window.
const BRIEF: &str = "--every 1000 -o w -- ./burn 30";

fn has_modules(modules: &str) -> bool {
    let found = Sandbox::new().try_run(&format!("python3 -c 'import {modules}'")).code == 0;
    available(found, &format!("Python's {modules}"))
}

fn ready(flags: &str) -> Option<Sandbox> {
    has_modules("opentelemetry.proto").then(|| with_programs(flags))
}

/// The requests that came while the script ran, and what it printed.
fn receive(sandbox: &Sandbox, options: &str, script: &str) -> (Vec<Value>, String) {
    sandbox.write("script", script);
    let outcome = sandbox.run(&format!("python3 $SRC/continuous/receiver.py {options} script"));
    assert!(!outcome.stderr.contains(SECRET), "{}", outcome.stderr);
    (serde_json::from_str(&outcome.stdout).unwrap(), outcome.stderr)
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().unwrap().iter()
}

/// Of the values of one type, in the samples whose innermost frame is `function` unless that is empty.
fn total(requests: &[Value], sample_type: &str, function: &str) -> u64 {
    let of_profile = |profile: &Value| {
        let column = items(&profile["types"]).position(|it| it == sample_type)?;
        let samples = items(&profile["samples"]);
        let chosen = samples.filter(|it| function.is_empty() || it["stack"][0] == function);
        Some(chosen.map(|it| it["values"][column].as_u64().unwrap()).sum::<u64>())
    };
    requests.iter().flat_map(|it| items(&it["profiles"])).filter_map(of_profile).sum()
}

#[track_caller]
fn assert_hold_the_folder(requests: &[Value], sandbox: &Sandbox) {
    let events = &sandbox.report("w").0["summary"]["events"][0];
    assert_eq!(total(requests, "cpu/nanoseconds", ""), events["value"]);
    assert_eq!(total(requests, "samples/count", ""), events["samples"]);
    assert_eq!(sandbox.run("ls -A w | grep -vc ^2 || true").stdout, "0\n");
}

#[test]
fn each_protocol_carries_every_sample_and_call_once() {
    for (protocol, path, service) in [
        ("otlp", "/v1development/profiles", "service.name"),
        ("pyroscope", "/push.v1.PusherService/Push", "service_name"),
    ] {
        let Some(sandbox) = ready("-pg") else { return };
        let script = format!(
            "arcprof record --every 0.05 -o w --label zone=é --push {protocol}+$URL -- ./paced w 3 >rounds"
        );
        let (requests, _) = receive(&sandbox, "", &script);
        assert_hold_the_folder(&requests, &sandbox);
        let rounds: u64 = sandbox.run("cat rounds").stdout.trim().parse().unwrap();
        assert_eq!(total(&requests, "calls/count", "handle"), 100 * rounds);
        assert!(requests.iter().all(|request| request["path"] == path));
        let profiles = Vec::from_iter(requests.iter().flat_map(|it| items(&it["profiles"])));
        for labels in profiles.iter().map(|profile| &profile["labels"]) {
            assert_eq!([&labels[service], &labels["zone"]], ["paced", "é"]);
        }
        let ids = BTreeSet::from_iter(profiles.iter().map(|it| it["id"].as_str()));
        assert_eq!(ids.len(), profiles.len());
    }
}

#[test]
fn the_standard_variables_are_followed_and_export_writes_the_same_message() {
    let Some(sandbox) = ready("") else { return };
    let script = format!(
        "export OTEL_EXPORTER_OTLP_ENDPOINT=$URL/base/ OTEL_EXPORTER_OTLP_COMPRESSION=gzip
        export OTEL_EXPORTER_OTLP_HEADERS='Authorization=Bearer%20{SECRET}, a=b'
        export OTEL_SERVICE_NAME=api OTEL_RESOURCE_ATTRIBUTES=zone=a%2Cb,rack=1
        arcprof record -o unasked --every 1000 -- ./burn 30
        arcprof record --push otlp --label rack=2 {BRIEF}
        for _ in 1 2; do arcprof export --format otlp w/2* -o exported; done; cmp exported request-0
        OTEL_EXPORTER_OTLP_PROFILES_ENDPOINT=$URL/exact arcprof record --push otlp {BRIEF}
        OTEL_EXPORTER_OTLP_ENDPOINT=$ABSENT arcprof record --push pyroscope+$URL {BRIEF}"
    );
    let (requests, _) = receive(&sandbox, "", &script);
    let [first, exact, pyroscope] = &requests[..] else { panic!("{requests:?}") };
    assert_eq!([&first["path"], &exact["path"]], ["/base/v1development/profiles", "/exact"]);
    let (headers, profile) = (&first["headers"], &first["profiles"][0]);
    assert_eq!(headers["authorization"], format!("Bearer {SECRET}"));
    assert_eq!([&headers["a"], &headers["content-encoding"]], ["b", "gzip"]);
    assert_eq!(
        ["service.name", "zone", "rack"].map(|key| &profile["labels"][key]),
        ["api", "a,b", "2"]
    );
    let is_ours = |sample: &&Value| sample["stack"][0] == "before";
    let sample = items(&profile["samples"]).find(is_ours).unwrap();
    assert_eq!([&sample["stack"][1], &sample["labels"]["thread.name"]], ["main", "burn"]);
    // The token is another server's.
    assert_eq!(pyroscope["headers"]["authorization"], Value::Null);
}

#[test]
fn pyroscope_gets_what_its_own_client_sends() {
    let Some(sandbox) = ready("").filter(|_| has_modules("pyroscope")) else { return };
    let script = String::from(
        "python3 $SRC/continuous/real_client.py
        export PYROSCOPE_BASIC_AUTH_USER=user PYROSCOPE_BASIC_AUTH_PASSWORD=password PYROSCOPE_TENANT_ID=tenant
        arcprof record -F 100 --label service_name=api --label region=eu --push pyroscope+$URL/prefix \
            --every 1000 -o w -- ./burn 100"
    );
    let (requests, _) = receive(&sandbox, "", &script);
    let (theirs, ours) = (&requests[0], requests.last().unwrap());
    for field in [
        "/path",
        "/headers/content-type",
        "/headers/content-encoding",
        "/headers/authorization",
        "/headers/x-scope-orgid",
        "/profiles/0/labels/__name__",
        "/profiles/0/labels/service_name",
        "/profiles/0/labels/region",
        "/profiles/0/period_type",
        "/profiles/0/period",
    ] {
        assert_eq!(ours.pointer(field).expect(field), theirs.pointer(field).expect(field));
    }
    assert!(ours["headers"]["user-agent"].as_str().unwrap().starts_with("arcprof/"));
    let [ours, theirs] = [ours, theirs].map(|request| &request["profiles"][0]);
    assert_eq!(ours["types"][1], theirs["types"][0]);
    assert_eq!(ours["id"].as_str().unwrap().len(), theirs["id"].as_str().unwrap().len());
    assert!(ours["start"].as_u64() > theirs["start"].as_u64());
}

#[test]
fn a_failure_is_retried_only_where_the_protocol_says_so() {
    for (protocol, answers, words) in [
        ("otlp", "drop,429:1,502,200", "takes windows again"),
        ("otlp", "500", "Refused: 1"),
        ("otlp", "partial", "too old"),
        ("pyroscope", "500,200", "takes windows again"),
        ("pyroscope", "400", "not with (secret)"),
    ] {
        let Some(sandbox) = ready("") else { return };
        let count = answers.split(',').count();
        // The recording lasts until the last answer, since little is retried after it.
        let script = format!(
            "export OTEL_EXPORTER_OTLP_HEADERS=authorization={SECRET}
            arcprof record --push {protocol}+$URL --every 0.05 -o w -F 99 -- \
                sh -c './burn 50; until [ -e request-{} ]; do sleep 0.1; done'",
            count - 1
        );
        let (requests, said) = receive(&sandbox, &format!("--answers {answers},200"), &script);
        assert!(said.contains(words), "{answers}: {said}");
        let id = |request: &Value| request["profiles"][0]["id"].clone();
        let attempts = Vec::from_iter(requests.iter().filter(|it| id(it) == id(&requests[0])));
        assert_eq!(attempts.len(), count, "{answers}: {said}");
        for pair in attempts.windows(2).filter(|pair| pair[0]["answer"] == "429:1") {
            assert!(pair[1]["time"].as_f64().unwrap() - pair[0]["time"].as_f64().unwrap() >= 1.0);
        }
    }
}

#[test]
fn windows_wait_out_a_silent_server_and_a_restart() {
    let Some(sandbox) = ready("") else { return };
    // Without a time limit the first request is never over, yet windows must go on coming.
    let script = format!(
        "OTEL_EXPORTER_OTLP_TIMEOUT=0 arcprof record --push otlp+$URL --every 0.05 -o w -- \
            sh -c 'until [ -e request-0 ]; do ./burn 20; done; ./paced w 3; kill -KILL $PPID' || true
        arcprof record --push otlp+$URL {BRIEF}"
    );
    let (requests, _) = receive(&sandbox, "--answers hang,200", &script);
    assert!(windows(&sandbox, "w").len() > 4);
    assert_hold_the_folder(&requests[1..], &sandbox);
}

#[test]
fn keep_bounds_what_waits_for_an_absent_server_and_counts_the_rest() {
    let Some(sandbox) = ready("") else { return };
    let script = format!(
        "for _ in 1 2 3; do arcprof record --keep 2 --push otlp+$ABSENT {BRIEF}; done
        arcprof record --push otlp+$URL {BRIEF}"
    );
    let (requests, said) = receive(&sandbox, "", &script);
    assert_eq!(said.matches("Dropped: 1. Waiting: 2").count(), 1, "{said}");
    assert_eq!(requests.len(), 3);
    assert_hold_the_folder(&requests, &sandbox);
}

#[test]
fn a_secret_goes_only_to_the_server() {
    let Some(sandbox) = ready("") else { return };
    sandbox.write("headers", format!("# A token\r\n\r\nAuthorization: Bearer {SECRET}\r\n"));
    let script = format!(
        "ARCPROF_LOG=trace arcprof record --push otlp+$URL --push-headers headers --every 1000 -o w -- \
            sh -c './burn 30; : {SECRET}'
        arcprof report w; arcprof report w --by process --json
        for url in $(echo $URL | sed 's|//|//me:{SECRET}@|') $URL/?token={SECRET}; do
            if arcprof record --push otlp+$url -- touch ran; then exit 1; fi
        done
        if OTEL_EXPORTER_OTLP_HEADERS={SECRET} arcprof record --push otlp+$URL -- touch ran; then exit 1; fi"
    );
    let (requests, said) = receive(&sandbox, "--answers 307:3600", &script);
    for words in ["redirects are not followed", ": (secret)", "password", "query", "item 1"] {
        assert!(said.contains(words), "{words}: {said}");
    }
    assert!(!requests.is_empty() && !sandbox.path("ran").exists());
    for request in requests {
        assert_eq!(request["path"], "/v1development/profiles");
        assert_eq!(request["headers"]["authorization"], format!("Bearer {SECRET}"));
    }
}

#[test]
fn https_checks_the_server_and_shows_the_certificate_of_the_client() {
    let Some(sandbox) = ready("").filter(|_| has_tools(&["openssl"])) else { return };
    let certify = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
    let script = format!(
        "export OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE=client.pem OTEL_EXPORTER_OTLP_CLIENT_KEY=client.key
        OTEL_EXPORTER_OTLP_CERTIFICATE=other.pem arcprof record --push otlp+$URL {BRIEF}
        [ ! -e request-0 ]
        OTEL_EXPORTER_OTLP_CLIENT_KEY=other.key arcprof record --push otlp+$URL {BRIEF} || true
        OTEL_EXPORTER_OTLP_CERTIFICATE=root.pem arcprof record --push otlp+$URL {BRIEF}"
    );
    sandbox.run(&format!(
        "for name in root other; do {certify} -subj /CN=$name -keyout $name.key -out $name.pem; done
        for name in server client; do
            {certify} -subj /CN=$name -keyout $name.key -out $name.pem -CA root.pem -CAkey root.key \
                -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE
        done"
    ));
    let (requests, said) = receive(&sandbox, "--tls", &script);
    assert!(said.contains("invalid peer certificate") && said.contains("name the pair"), "{said}");
    assert_eq!(requests.len(), 2);
    assert_hold_the_folder(&requests, &sandbox);
}

#[test]
fn the_recipe_for_clickhouse_gives_the_totals_of_merge() {
    if !has_modules("chdb") {
        return;
    }
    let sandbox = with_programs("");
    let page = std::fs::read_to_string(root().join("docs/continuous.md")).unwrap();
    let (_, section) = page.split_once("## Querying a fleet with SQL").unwrap();
    let recipe = section.split("```sh\n").nth(1).unwrap().split("```").next().unwrap();
    let printed = sandbox.run(&format!(
        "cp -r $ROOT/examples .; mkdir hosts
        for host in web1 web2 db1; do
            arcprof record --every 0.2 -o hosts/$host --label host=$host -- sh -c './burn 50; sleep 0.2; ./burn 50'
        done
        {recipe}"
    ));
    let rows = printed.stdout.lines().filter(|line| !line.is_empty());
    let rows = Vec::from_iter(rows.map(|line| Vec::from_iter(line.split('\t'))));
    for host in ["web1", "web2", "db1"] {
        let merged = sandbox.report(&format!("fleet.data --where host={host}"));
        let mut expected = std::collections::BTreeMap::<&str, u64>::new();
        for row in merged.rows().iter().filter(|row| row["self_value"] != 0) {
            *expected.entry(row["name"].as_str().unwrap()).or_default() +=
                row["self_value"].as_u64().unwrap();
        }
        let found = rows.iter().filter(|row| row[0] == host);
        assert!(expected.contains_key("before"));
        assert_eq!(expected, found.map(|row| (row[1], row[2].parse().unwrap())).collect());
    }
}
