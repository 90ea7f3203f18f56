//! The verdict of `--fail-above`.

use arcprof_profile::analysis::Diff;

use super::text::relative;

#[derive(clap::Args)]
pub struct Gate {
    /// Exit with 1 if the total grew by more than this, or if the profiles cannot be compared
    #[arg(long, value_name = "PERCENT", value_parser = percentage)]
    fail_above: Option<f64>,

    /// For sampled profiles: fail only if the growth is above the limit by more than noise
    #[arg(long, requires = "fail_above")]
    beyond_noise: bool,
}

#[derive(Default)]
pub struct Verdict {
    pub has_failed: bool,
    pub messages: Vec<String>,
}

fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.strip_suffix('%').unwrap_or(text).parse().ok();
    number
        .filter(|number| (0.0..f64::INFINITY).contains(number))
        .ok_or("give a number from 0 up, such as 5")
}

impl Gate {
    pub fn judge(&self, diff: &Diff, names: &[String; 2], obstacles: &[String]) -> Verdict {
        let Some(limit) = self.fail_above else { return Verdict::default() };
        if !obstacles.is_empty() {
            let explain = |obstacle| format!("the profiles cannot be compared: {obstacle}");
            return Verdict { has_failed: true, messages: obstacles.iter().map(explain).collect() };
        }
        let mut messages = Vec::from_iter(unchecked(diff, names));
        let (overall, noisy_limit) = (diff.overall(), diff.limit_with_noise(limit));
        let has_failed = overall.percent() > if self.beyond_noise { noisy_limit } else { limit };
        let growth = relative(&overall);
        if has_failed {
            let mut message = format!("the total grew by more than {limit}% ({growth})");
            if overall.percent() <= noisy_limit {
                message += "; noise could explain the excess, and --beyond-noise allows for that";
            }
            messages.push(message);
        } else if self.beyond_noise && !diff.is_exact() {
            let noise = if diff.knows_spread() {
                "sampling noise and the spread of the runs"
            } else {
                "sampling noise"
            };
            messages.push(format!(
                "passed at {growth}; with {noise}, the limit is +{noisy_limit:.1}%, which longer runs or more of them bring closer to {limit}%"
            ));
        }
        Verdict { has_failed, messages }
    }
}

/// Says so if either does not tell its scope, which may then well be another.
fn unchecked(diff: &Diff, names: &[String; 2]) -> Option<String> {
    let name = match diff.sides.each_ref().map(|side| side.profile.run.scopes.is_empty()) {
        [true, false] => &names[0],
        [false, true] => &names[1],
        [true, true] => {
            return Some("neither profile tells its scope or how it ended, so those were not checked; `arcprof record` and `arcprof step` keep both".into());
        }
        [false, false] => return None,
    };
    Some(format!(
        "{name} does not tell its scope or how it ended, so those were not checked; record it again"
    ))
}
