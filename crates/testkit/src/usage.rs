//! What a process has cost, from `/proc`.

use std::{fs, time::Duration};

use anyhow::{Context, Result};

/// A process's costs so far.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// User and system time of its live threads.
    pub cpu: Duration,
    /// Resident memory now, its own code included.
    pub resident_mib: f64,
    /// Resident memory at its highest.
    pub peak_mib: f64,
}

impl Usage {
    /// Reads them for the process with this ID.
    pub fn of(process: u32) -> Result<Self> {
        // The scheduler's statistics are in nanoseconds. Those in `stat` are in ticks of 10 ms, too coarse for us.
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

/// The memory that the machine can give without swapping.
pub fn available_mib() -> Result<f64> {
    mib(&fs::read_to_string("/proc/meminfo")?, "MemAvailable:")
}

fn mib(table: &str, row: &str) -> Result<f64> {
    let kib = table.lines().find_map(|line| line.strip_prefix(row)?.trim().strip_suffix(" kB")?.parse::<f64>().ok());
    Ok(kib.with_context(|| format!("no {row} in /proc"))? / 1024.0)
}
