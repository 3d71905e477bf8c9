//! Counts the kernel's OOM kills. The kernel may kill the engine or a provider and spare the container, and then
//! nothing else reports it.

/// The counters of cgroup v2 and v1. A container sees its own cgroup at the root.
const COUNTERS: [&str; 2] = ["/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"];

pub fn oom_kills() -> u64 {
    let counters = COUNTERS.iter().filter_map(|file| std::fs::read_to_string(file).ok()).collect::<String>();
    counters.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok()).unwrap_or_default()
}
