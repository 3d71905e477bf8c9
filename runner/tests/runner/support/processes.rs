//! Looks at processes through /proc.

use std::fs;

use nix::unistd::Pid;

#[derive(Clone, Copy, Debug)]
pub struct Process {
    pub pid: Pid,
    pub parent: Pid,
    state: char,
}

impl Process {
    pub fn find(pid: Pid) -> Option<Self> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
        let state = fields.next()?.chars().next()?;
        Some(Self { pid, state, parent: Pid::from_raw(fields.next()?.parse().ok()?) })
    }

    pub fn is_frozen(&self) -> bool {
        self.state == 'T'
    }

    pub fn is_zombie(&self) -> bool {
        self.state == 'Z'
    }

    pub fn arguments(&self) -> String {
        String::from_utf8_lossy(&fs::read(format!("/proc/{}/cmdline", self.pid)).unwrap_or_default()).into()
    }
}

/// Parents come before their children.
pub fn descendants(root: Pid) -> Vec<Process> {
    let pids =
        fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let all: Vec<_> = pids.map(Pid::from_raw).filter_map(Process::find).collect();
    let mut found = Vec::new();
    let mut parents = vec![root];
    while let Some(parent) = parents.pop() {
        for child in all.iter().filter(|process| process.parent == parent) {
            found.push(*child);
            parents.push(child.pid);
        }
    }
    found
}
