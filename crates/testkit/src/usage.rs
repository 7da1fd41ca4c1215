//! Reads a process's CPU and memory usage from `/proc`.

use std::{fs, time::Duration};

use anyhow::{Context, Result};

/// The CPU and memory that a process has used so far.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// The user and system time of the process's live threads.
    pub cpu: Duration,
    /// The current resident memory, including the process's own code.
    pub resident_mib: f64,
    /// The peak resident memory.
    pub peak_mib: f64,
}

impl Usage {
    /// Reads the usage of the process with this ID.
    pub fn of(process: u32) -> Result<Self> {
        // `schedstat` counts in nanoseconds. `stat` counts in ticks of 10 ms, which is too coarse.
        let threads = fs::read_dir(format!("/proc/{process}/task"))?.flatten();
        let statistics = threads.filter_map(|thread| fs::read_to_string(thread.path().join("schedstat")).ok());
        let nanos = statistics.filter_map(|line| line.split(' ').next()?.parse::<u64>().ok()).sum();
        let status = fs::read_to_string(format!("/proc/{process}/status"))?;
        Ok(Self {
            cpu: Duration::from_nanos(nanos),
            resident_mib: mib(&status, "VmRSS:")?,
            peak_mib: mib(&status, "VmHWM:")?,
        })
    }
}

/// Returns the memory that the machine can provide without swapping.
pub fn available_mib() -> Result<f64> {
    mib(&fs::read_to_string("/proc/meminfo")?, "MemAvailable:")
}

fn mib(table: &str, row: &str) -> Result<f64> {
    let kib = table.lines().find_map(|line| line.strip_prefix(row)?.trim().strip_suffix(" kB")?.parse::<f64>().ok());
    Ok(kib.with_context(|| format!("the table in /proc has no row {row}"))? / 1024.0)
}
