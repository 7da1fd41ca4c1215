//! The standard `process_*` metrics, read from `/proc`.
//!
//! The prometheus crate has a collector for them, but that adds four crates which are slow to compile.

use std::fs;

use rustix::{
    param::{clock_ticks_per_second, page_size},
    process::{Resource, getrlimit},
};

use crate::Exposition;

/// The fields of `/proc/self/stat` that are exported.
#[derive(Debug, PartialEq)]
struct Stat {
    cpu_ticks: u64,
    threads: u64,
    ticks_from_boot_to_start: u64,
    virtual_bytes: u64,
    resident_pages: u64,
}

impl Stat {
    fn parse(text: &str) -> Option<Self> {
        // The second field is the program's name in parentheses, and the name may itself contain spaces and
        // parentheses.
        let (_, after_name) = text.rsplit_once(')')?;
        // The fields are numbered as in proc_pid_stat(5).
        let field = |number: usize| after_name.split_whitespace().nth(number - 3)?.parse::<u64>().ok();
        Some(Self {
            cpu_ticks: field(14)? + field(15)?,
            threads: field(20)?,
            ticks_from_boot_to_start: field(22)?,
            virtual_bytes: field(23)?,
            resident_pages: field(24)?,
        })
    }
}

/// Returns a source for [`crate::Exporters`]. A metric that cannot be read is left out.
pub(crate) fn exporter() -> impl Fn() -> [Exposition; 1] {
    // The boot time is read only once. The kernel's value moves when the clock is set, and a start time that moves
    // would look like a restart.
    let boot_time = boot_time();
    move || [expose(boot_time)]
}

fn boot_time() -> Option<u64> {
    fs::read_to_string("/proc/stat").ok()?.lines().find_map(|line| line.strip_prefix("btime ")?.parse().ok())
}

fn expose(boot_time: Option<u64>) -> Exposition {
    let mut text = Exposition::default();
    let mut add = |name, kind, help, value: Option<u64>| {
        if let Some(value) = value {
            text.family(name, kind, help);
            text.sample(name, &[], value);
        }
    };
    let open = fs::read_dir("/proc/self/fd").ok().map(|entries| entries.count() as u64);
    add("process_open_fds", "gauge", "Number of open file descriptors.", open);
    add("process_max_fds", "gauge", "Maximum number of open file descriptors.", getrlimit(Resource::Nofile).current);
    if let Some(stat) = fs::read_to_string("/proc/self/stat").ok().as_deref().and_then(Stat::parse) {
        let seconds = |ticks: u64| ticks.checked_div(clock_ticks_per_second());
        let cpu = seconds(stat.cpu_ticks);
        add("process_cpu_seconds_total", "counter", "Total user and system CPU time spent in seconds.", cpu);
        let resident = stat.resident_pages * page_size() as u64;
        add("process_resident_memory_bytes", "gauge", "Resident memory size in bytes.", Some(resident));
        let start = boot_time.zip(seconds(stat.ticks_from_boot_to_start)).map(|(boot, later)| boot + later);
        add("process_start_time_seconds", "gauge", "Start time of the process since unix epoch in seconds.", start);
        add("process_threads", "gauge", "Number of OS threads in the process.", Some(stat.threads));
        add("process_virtual_memory_bytes", "gauge", "Virtual memory size in bytes.", Some(stat.virtual_bytes));
    }
    text
}

#[cfg(test)]
mod tests {
    use std::time::UNIX_EPOCH;

    use super::*;

    #[test]
    fn a_programs_name_does_not_shift_the_fields() {
        let text =
            "7 (a) b (c) S 1 7 7 0 -1 4194304 90 0 0 0 120 30 5 6 20 0 4 0 5000 8192000 250 18446744073709551615";
        let stat = Stat {
            cpu_ticks: 150,
            threads: 4,
            ticks_from_boot_to_start: 5000,
            virtual_bytes: 8_192_000,
            resident_pages: 250,
        };
        assert_eq!([Stat::parse(text), Stat::parse("7 (a) S 1")], [Some(stat), None]);
    }

    #[test]
    fn this_process_has_all_seven_metrics() {
        let text = String::from(expose(boot_time()));
        assert_eq!(text.lines().filter(|line| line.starts_with("process_")).count(), 7, "{text}");
        let start = text.lines().find_map(|line| line.strip_prefix("process_start_time_seconds ")).unwrap();
        assert!(UNIX_EPOCH.elapsed().unwrap().as_secs().abs_diff(start.parse().unwrap()) < 600, "{text}");
    }
}
