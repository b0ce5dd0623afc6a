//! Heat and current, which cut the clocks whatever the settings say.

use super::finding::Finding;
use super::folder::Folder;

/// A sensor whose block is powered down reads −256 °C.
const COLDEST_REAL_MILLICELSIUS: i64 = -100_000;

/// The hottest sensor, and any clock that the kernel is holding down to cool it.
pub fn temperature(root: &Folder) -> Finding {
    const TOPIC: &str = "thermal";
    let zones = root.entries("sys/class/thermal", "thermal_zone");
    let hottest = zones
        .iter()
        .filter_map(|zone| Some((zone.number::<i64>("temp")?, zone.text("type")?)))
        .filter(|&(millicelsius, _)| millicelsius > COLDEST_REAL_MILLICELSIUS)
        .max();
    let Some((millicelsius, zone)) = hottest else {
        return Finding::unknown(TOPIC, "the kernel shows no temperatures");
    };
    let throttles = active_throttles(root);
    let mut value = format!("{:.1} °C at the hottest sensor, {zone}", millicelsius as f64 / 1e3);
    if !throttles.is_empty() {
        value += &format!("; throttled by {}", throttles.join(", "));
    }
    Finding::ok(TOPIC, value)
        .change_if(!throttles.is_empty(), "improve the cooling, or choose a lower power mode")
}

/// How often a Jetson has cut its clocks to survive a peak of current, if it keeps count.
pub fn over_current(root: &Folder) -> Option<Finding> {
    let monitors = root.entries("sys/class/hwmon", "hwmon");
    let monitor =
        monitors.iter().find(|monitor| monitor.text("name").as_deref() == Some("soctherm_oc"))?;
    let events = (1..=3)
        .filter_map(|alarm| monitor.number(&format!("oc{alarm}_event_cnt")))
        .reduce(u64::saturating_add)?;
    let advice = "if the count grows under your load, choose a lower power mode";
    Some(
        Finding::ok("over_current", format!("{events} throttling events since boot"))
            .change_if(events > 0, advice),
    )
}

/// Fans and alerts are cooling devices too, but only these slow anything down.
fn active_throttles(root: &Folder) -> Vec<String> {
    root.entries("sys/class/thermal", "cooling_device")
        .iter()
        .filter(|device| device.number::<u64>("cur_state").is_some_and(|state| state > 0))
        .filter_map(|device| device.text("type"))
        .filter(|kind| {
            kind.contains("cpufreq") || kind.contains("devfreq") || kind.ends_with("throttle-alert")
        })
        .collect()
}
