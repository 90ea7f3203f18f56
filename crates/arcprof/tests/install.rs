//! Packages, and where the runtime's files come from. `scripts/check-install` also tries
//! `cargo install`, which takes too long for a test.

mod support;

use support::*;

#[test]
fn the_packages_profile_the_example_for_an_ordinary_user() {
    if !is_root() || !has_tools(&["dpkg-shlibdeps"]) {
        return;
    }
    let script = r#"ARCPROF=$(command -v arcprof) "$ROOT/scripts/check-install" tarball deb"#;
    assert_eq!(
        Sandbox::new().run(script).stdout,
        "ok: tarball-usual\nok: tarball-confined\nok: deb-usual\nok: deb-confined\n"
    );
}

#[test]
fn the_crate_carries_the_runtimes_source() {
    let list = r#"cd "$ROOT"; cargo package --list --allow-dirty --package arcprof"#;
    let files = Sandbox::new().run(list).stdout;
    for file in [
        "runtime-src/hook/x86_64.rs",
        "abi-src/live.rs",
        "runtime-include/arcprof.h",
        "LICENSE-MIT",
    ] {
        assert!(files.lines().any(|line| line == file), "{file} is not among {files}");
    }
}

#[test]
fn an_installed_runtime_of_another_build_is_passed_over() {
    let sandbox = Sandbox::new();
    let install = r#"install -D "$(command -v arcprof)" bin/arcprof
        install -Dm644 -t lib/arcprof "$(arcprof runtime shared)"
        bin/arcprof runtime shared"#;
    let installed = sandbox.path("lib/arcprof/libarcprof.so");
    assert_eq!(sandbox.run(install).stdout.trim_end(), installed.to_str().unwrap());
    sandbox.write("lib/arcprof/libarcprof.so", "another build");
    let path = sandbox.run("bin/arcprof runtime shared").stdout;
    assert!(path.contains("/.cache/arcprof/"), "{path}");
}

#[test]
fn the_runtime_is_unpacked_only_where_it_is_safe_and_can_run() {
    if !is_root() {
        return;
    }
    let sandbox = Sandbox::new();
    // The home is read-only, the usual folder is noexec, and in the next one a link lies in wait.
    sandbox.write(
        "confined.sh",
        r#"mount -t tmpfs -o ro tmpfs home
        mount -t tmpfs -o noexec tmpfs /tmp
        mount -t tmpfs tmpfs /var/tmp
        mount -t tmpfs -o "$1" tmpfs /dev/shm
        mkdir /var/tmp/theirs && ln -s theirs /var/tmp/arcprof-runtime-0
        unset XDG_CACHE_HOME XDG_RUNTIME_DIR TMPDIR
        export HOME=/proc/self/cwd/home
        ./arcprof runtime shared
        rmdir /var/tmp/theirs"#,
    );
    let confined = |options| format!("unshare --mount bash -e confined.sh {options}");
    sandbox.run(r#"mkdir home; cp "$(command -v arcprof)" ."#);
    assert!(sandbox.run(&confined("exec")).stdout.starts_with("/dev/shm/arcprof-runtime-0/"));
    let causes = ["Read-only", "noexec", "others can change it", "set XDG_CACHE_HOME"];
    sandbox.fails(&confined("noexec"), 1, &causes);
}

#[test]
fn man_pages_and_completions_are_accepted_by_their_readers() {
    if !has_tools(&["mandoc", "fish", "zsh"]) {
        return;
    }
    let sandbox = Sandbox::new();
    sandbox.run("arcprof man-pages .; mandoc -Tlint -Werror ./*.1");
    assert_eq!(sandbox.files("arcprof-").len(), 19);
    let page = |name| sandbox.run(&format!(r"mandoc -Tascii {name}.1 | sed 's/.\x08//g'")).stdout;
    assert!(page("arcprof-record").contains(" arcprof record --wall -- ./client\n"));
    assert!(page("arcprof-gprof").contains("--flat-profile"));

    let bash = "source <(arcprof completions bash); COMP_WORDS=(arcprof record --fr); COMP_CWORD=2
        _arcprof arcprof --fr record; echo $COMPREPLY";
    assert_eq!(sandbox.run(bash).stdout, "--frequency\n");
    let fish = "fish -Nc 'arcprof completions fish | source; complete -C \"arcprof anno\"'";
    assert!(sandbox.run(fish).stdout.starts_with("annotate\t"));
    sandbox.run("arcprof completions zsh | zsh -n");
}
