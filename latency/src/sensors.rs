//! Temperatures and clocks, where Linux shows them.

use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// With more, every second one goes and later ones are taken half as often.
const MAX_SAMPLES: usize = 2048;

/// A sensor whose block is powered down reads −256 °C.
const COLDEST_REAL_CELSIUS: f64 = -100.0;

/// What a sensor measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unit {
    /// A temperature.
    Celsius,
    /// A clock.
    Megahertz,
}

/// What one sensor showed during a test.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Sensor {
    /// The kernel's name for it.
    pub name: String,
    /// That of its values.
    pub unit: Unit,
    /// Its lowest reading.
    pub min: f64,
    /// Its highest.
    pub max: f64,
    /// Readings with their times: each second's at first, and at most 2,048 in all.
    pub samples: Vec<(Duration, f64)>,
}

pub(crate) struct Probe {
    sensor: Sensor,
    path: PathBuf,
    /// How many of the file's units make one of the sensor's.
    divisor: f64,
    readings: u64,
    stride: u64,
}

/// The thermal zones, the clusters of cores, and the other clocks: on a Jetson, those of the GPU and
/// its engines.
pub(crate) fn find(root: &Path) -> Vec<Probe> {
    let kinds = [
        ("sys/class/thermal", "temp", Unit::Celsius, 1e3),
        ("sys/devices/system/cpu/cpufreq", "scaling_cur_freq", Unit::Megahertz, 1e3),
        ("sys/class/devfreq", "cur_freq", Unit::Megahertz, 1e6),
    ];
    let mut probes = Vec::new();
    for (folder, file, unit, divisor) in kinds {
        let entries = fs::read_dir(root.join(folder)).into_iter().flatten().flatten();
        let mut nodes: Vec<_> = entries.map(|entry| entry.path()).collect();
        nodes.sort();
        probes.extend(nodes.iter().filter(|node| node.join(file).is_file()).map(|node| {
            let own_name = || node.file_name().unwrap_or_default().to_string_lossy().into_owned();
            let name = text(&node.join("type")).unwrap_or_else(own_name);
            let (min, max) = (f64::INFINITY, f64::NEG_INFINITY);
            let sensor = Sensor { name, unit, min, max, samples: Vec::new() };
            Probe { sensor, path: node.join(file), divisor, readings: 0, stride: 1 }
        }));
    }
    probes
}

fn text(path: &Path) -> Option<String> {
    // Opening a pipe could wait for ever.
    Some(fs::read_to_string(path.is_file().then_some(path)?).ok()?.trim().to_owned())
}

impl Probe {
    pub fn read(&mut self, time: Duration) {
        let number = text(&self.path).and_then(|text| text.parse::<i64>().ok());
        let value = number.map(|number| number as f64 / self.divisor);
        let Some(value) = value.filter(|&value| value > COLDEST_REAL_CELSIUS) else { return };
        let Sensor { min, max, samples, .. } = &mut self.sensor;
        (*min, *max) = (min.min(value), max.max(value));
        if self.readings.is_multiple_of(self.stride) {
            if samples.len() == MAX_SAMPLES {
                *samples = samples.iter().copied().step_by(2).collect();
                self.stride *= 2;
            }
            samples.push((time, value));
        }
        self.readings += 1;
    }

    /// Unless it could never be read.
    pub fn into_sensor(self) -> Option<Sensor> {
        (self.readings > 0).then_some(self.sensor)
    }
}

impl fmt::Display for Unit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Celsius => "°C",
            Self::Megahertz => "MHz",
        })
    }
}
