//! Which machine this is, and a Jetson's release and power mode.

use super::finding::Finding;
use super::folder::Folder;

const RELEASE_FILE: &str = "etc/nv_tegra_release";

/// Either sign is enough, since a container often sees only one of them.
pub fn is_jetson(root: &Folder) -> bool {
    root.text(RELEASE_FILE).is_some()
        || device_tree(root, "compatible").is_some_and(|chips| chips.contains("nvidia,tegra"))
}

/// The board's own name for itself.
pub fn model(root: &Folder) -> Finding {
    let name = device_tree(root, "model").or_else(|| root.text("sys/class/dmi/id/product_name"));
    let value = match (name, is_jetson(root)) {
        (Some(name), true) => name,
        (None, true) => "a Jetson that does not give its model".into(),
        (Some(name), false) => format!("{name} (not a Jetson)"),
        (None, false) => "not a Jetson".into(),
    };
    Finding::ok("board", value)
}

/// The release of Jetson Linux (L4T), and the JetPack that it belongs to.
pub fn release(root: &Folder) -> Finding {
    const TOPIC: &str = "jetpack";
    let text = root.text(RELEASE_FILE).unwrap_or_default();
    let Some((major, revision)) = parse_release(&text) else {
        return Finding::unknown(TOPIC, format!("no release can be read from /{RELEASE_FILE}"));
    };
    let jetpack = match major {
        ..34 => "JetPack 4 or older",
        34 | 35 => "JetPack 5",
        36 => "JetPack 6",
        38 | 39 => "JetPack 7",
        _ => "a JetPack that this program does not know",
    };
    Finding::ok(TOPIC, format!("L4T {major}.{revision}, {jetpack}"))
        .change_if(major < 34, "install JetPack 5 or later: the kernels need CUDA 11.4")
}

/// The mode that `nvpmodel` last set, beside the board's fastest.
pub fn power_mode(root: &Folder) -> Finding {
    const TOPIC: &str = "power_mode";
    let status = root.text("var/lib/nvpmodel/status").unwrap_or_default();
    let Some(id) = word_after(&status, "pmode:").and_then(|id| id.parse::<u32>().ok()) else {
        return Finding::unknown(TOPIC, "cannot be read; ask `sudo nvpmodel -q`");
    };
    let conf = root.text("etc/nvpmodel.conf").unwrap_or_default();
    let modes: Vec<Mode<'_>> = conf.lines().filter_map(Mode::parse).collect();
    let Some(current) = modes.iter().find(|mode| mode.id == id) else {
        return Finding::unknown(
            TOPIC,
            format!("mode {id}, which /etc/nvpmodel.conf does not name"),
        );
    };
    // Ids say nothing about speed: mode 0 is the fastest on some boards and not on others.
    let fastest = modes.iter().max_by_key(|mode| mode.budget_watts()).unwrap_or(current);
    Finding::ok(TOPIC, format!("{} (mode {id})", current.name)).change_if(
        current.budget_watts().is_some() && current.budget_watts() < fastest.budget_watts(),
        format!(
            "if supply and cooling allow {}, run `sudo nvpmodel -m {}`",
            fastest.name, fastest.id
        ),
    )
}

/// A power mode of `nvpmodel.conf`.
struct Mode<'a> {
    id: u32,
    name: &'a str,
}

impl<'a> Mode<'a> {
    /// Reads a line such as `< POWER_MODEL ID=2 NAME=MAXN_SUPER >`.
    fn parse(line: &'a str) -> Option<Self> {
        let fields = line.trim().strip_prefix('<')?.trim_start().strip_prefix("POWER_MODEL")?;
        let (fields, _) = fields.split_once('>')?;
        Some(Self {
            id: word_after(fields, "ID=")?.parse().ok()?,
            name: word_after(fields, "NAME=")?,
        })
    }

    /// The budget in a name such as `15W` or `MODE_20W_6CORE`. The MAXN modes have no limit.
    fn budget_watts(&self) -> Option<u32> {
        if self.name.contains("MAXN") {
            return Some(u32::MAX);
        }
        self.name.split('_').find_map(|part| part.strip_suffix('W')?.parse().ok())
    }
}

/// Reads `# R36 (release), REVISION: 4.3, …` as 36 and `4.3`.
fn parse_release(text: &str) -> Option<(u32, &str)> {
    let major = word_after(text, "R")?.parse().ok()?;
    let (_, revision) = text.split_once("REVISION:")?;
    Some((major, revision.split([',', '\n']).next()?.trim()))
}

/// The rest of the first word that starts with `prefix`.
fn word_after<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    text.split_whitespace().find_map(|word| word.strip_prefix(prefix))
}

fn device_tree(root: &Folder, property: &str) -> Option<String> {
    ["sys/firmware/devicetree/base", "proc/device-tree"]
        .into_iter()
        .find_map(|tree| root.join(tree).text(property))
}
