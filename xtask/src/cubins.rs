//! Kernels that are compiled ahead of time, so that a board's driver need not.
//!
//! `gpu/ptx/build.rs` says what their files are called.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use deltastep_ptx::{Image, Module};

use crate::{modules, tools};

/// Xavier, Orin, Hopper and Thor. A driver takes code from its own CUDA release and from older ones, so
/// each has an early release: JetPack 6 started with 12.2, and conda-forge has none for JetPack 5.
pub const TARGETS: [(u32, &str); 4] = [(72, "12.2"), (87, "12.2"), (90, "13.0"), (110, "13.0")];

/// The newest architecture that CUDA 11.4, and so JetPack 5, knows among those.
const NEWEST_OF_JETPACK_5: u32 = 87;

/// Which kernels to compile.
#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The architectures to compile kernels for, of 72, 87, 90 and 110
    #[arg(long, value_name = "N", value_delimiter = ',', default_value = "72,87,110")]
    sm: Vec<u32>,

    /// The ptxas of CUDA 11.4 for this machine, whose kernels JetPack 5 takes too
    #[arg(long, value_name = "PATH")]
    jetpack5_ptxas: Option<PathBuf>,
}

impl Args {
    /// Whether some kernels are for boards that may run JetPack 5, whose driver will refuse them.
    pub fn leaves_out_jetpack_5(&self) -> bool {
        self.jetpack5_ptxas.is_none() && self.sm.iter().any(|&sm| sm <= NEWEST_OF_JETPACK_5)
    }
}

/// One module's code for one architecture, from one assembler.
pub struct Cubin {
    ptxas: PathBuf,
    source: String,
    target: u32,
    name: String,
}

/// The image that a GPU is offered first.
pub fn first_choice(module: &Module, target: u32) -> Option<&Image> {
    module.images.iter().find(|image| image.architecture <= target)
}

impl Cubin {
    /// From the PTX as it is in the checkout now.
    pub fn new(module: &Module, target: u32, ptxas: &Path) -> Result<Self> {
        let image = first_choice(module, target).context("there is no PTX for it")?;
        let source = format!("{}.sm_{}.ptx", module.name, image.architecture);
        let crc = crc32fast::hash(&fs::read(tools::root().join("gpu/ptx").join(&source))?);
        let version = tools::output(Command::new(ptxas).arg("--version"))?;
        let release = version.split_once("release ").and_then(|(_, rest)| rest.split_once(','));
        let release = release.with_context(|| format!("{} is no ptxas", ptxas.display()))?.0;
        let name = format!("{}.{crc:08x}.sm_{target}.cuda{release}.cubin", module.name);
        Ok(Self { ptxas: std::path::absolute(ptxas)?, source, target, name })
    }

    /// Compiles it into the cache, and gives the assembler's report.
    pub fn assemble(&self) -> Result<String> {
        let (cached, draft) = (self.cached(), self.cached().with_extension("draft"));
        fs::create_dir_all(tools::build_folder("cubins/cache"))?;
        let output = Command::new(&self.ptxas)
            .current_dir(tools::root().join("gpu/ptx"))
            .args(["--verbose", "--warning-as-error", &format!("--gpu-name=sm_{}", self.target)])
            .args([&self.source, "-o"])
            .arg(&draft)
            .output()?;
        let report = String::from_utf8_lossy(&output.stderr).into_owned();
        ensure!(
            output.status.success(),
            "ptxas refuses {} for sm_{}:\n{report}",
            self.source,
            self.target
        );
        fs::rename(draft, cached)?;
        Ok(report)
    }

    fn cached(&self) -> PathBuf {
        tools::build_folder("cubins/cache").join(&self.name)
    }
}

/// Gives a folder that holds just these kernels. It is touched only if they have changed.
pub fn fill_folder(Args { sm, jetpack5_ptxas }: &Args) -> Result<PathBuf> {
    if let Some(other) = sm.iter().find(|&&wanted| !TARGETS.iter().any(|it| it.0 == wanted)) {
        anyhow::bail!("--sm is {other}, but must be 72, 87, 90 or 110");
    }
    let mut cubins = Vec::new();
    for (target, cuda) in TARGETS.into_iter().filter(|it| sm.contains(&it.0)) {
        let own = jetpack5_ptxas.clone().filter(|_| target <= NEWEST_OF_JETPACK_5);
        for ptxas in own.into_iter().chain([tools::ptxas(cuda)?]) {
            let all = modules::all().map(|contents| contents.module);
            for module in all.into_iter().filter(|it| first_choice(it, target).is_some()) {
                cubins.push(Cubin::new(module, target, &ptxas)?);
            }
        }
    }
    cubins.sort_by(|a, b| a.name.cmp(&b.name));
    cubins.dedup_by(|a, b| a.name == b.name);
    thread::scope(|scope| {
        let missing = cubins.iter().filter(|cubin| !cubin.cached().exists());
        let threads: Vec<_> = missing.map(|cubin| scope.spawn(|| cubin.assemble())).collect();
        threads.into_iter().try_for_each(|it| it.join().expect("a thread panicked").map(drop))
    })?;

    let names: String = cubins.iter().map(|cubin| &*cubin.name).collect();
    let folder = tools::build_folder(&format!("cubins/{:08x}", crc32fast::hash(names.as_bytes())));
    fs::create_dir_all(&folder)?;
    for cubin in cubins.iter().filter(|cubin| !folder.join(&cubin.name).exists()) {
        fs::hard_link(cubin.cached(), folder.join(&cubin.name))?;
    }
    Ok(folder)
}
