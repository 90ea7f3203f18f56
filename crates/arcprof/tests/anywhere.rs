//! Recording without perf events, of running processes, of waiting time, and for a long time.

mod support;

mod anywhere {
    mod attach;
    mod deep;
    mod displaced;
    mod endurance;
    mod generated;
    mod machines;
    mod privileges;
    pub mod rig;
    mod shares;
    mod stacks;
    mod stat;
    mod targets;
    mod tracing;
    mod wall;
}
