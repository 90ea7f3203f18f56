//! A terminal of tmux's, to type into and to read.

use std::time::{Duration, Instant};

use crate::support::{Sandbox, has_tools};

/// A tmux server of its own, in which a shell with job control has been given one command line.
pub struct Pane(pub Sandbox);

impl Pane {
    pub fn start(build: &str, line: &str) -> Option<Self> {
        let pane = has_tools(&["tmux"]).then(|| Self(Sandbox::new()))?;
        pane.0.run(build);
        pane.tmux("-u -f /dev/null new-session -d -x 100 -y 40 'HISTFILE= PS1=ready: bash --norc --noediting'");
        pane.wait_for("ready:");
        pane.type_line(&format!("stty -g >before; {line}"));
        Some(pane)
    }

    pub fn tmux(&self, arguments: &str) -> String {
        self.0.run(&format!("tmux -S tmux {arguments}")).stdout
    }

    pub fn press(&self, keys: &str) {
        self.tmux(&format!("send-keys {keys}"));
    }

    pub fn type_line(&self, line: &str) {
        self.press(&format!("'{line}' Enter"));
    }

    #[track_caller]
    pub fn wait_until(&self, test: impl Fn(&str) -> bool) -> String {
        let (start, mut has_passed) = (Instant::now(), false);
        loop {
            // The first screen that passes may be only half drawn.
            let screen = self.tmux("capture-pane -p");
            if has_passed && test(&screen) {
                return screen;
            }
            has_passed = test(&screen);
            assert!(start.elapsed() < Duration::from_secs(90), "the screen stayed:\n{screen}");
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) -> String {
        self.wait_until(|screen| screen.contains(text))
    }

    /// Waits for the shell, checks that it has its terminal back, and returns the last status.
    #[track_caller]
    pub fn status_at_prompt(&self) -> u8 {
        self.wait_until(|screen| screen.trim_end().ends_with("ready:"));
        assert_eq!(self.tmux("display -p '#{alternate_on} #{cursor_flag}'"), "0 1\n");
        self.type_line("status=$?; stty -g >after; echo status $status.");
        let status = |screen: &str| {
            screen
                .lines()
                .find_map(|line| line.strip_prefix("status ")?.strip_suffix('.')?.parse().ok())
        };
        let screen = self.wait_until(|screen| status(screen).is_some());
        self.0.run("cmp before after");
        status(&screen).unwrap()
    }
}

impl Drop for Pane {
    fn drop(&mut self) {
        self.0.try_run("touch switch stop; tmux -S tmux kill-server");
    }
}
