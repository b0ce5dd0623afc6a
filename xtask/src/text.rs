//! From the compiler's assembly to the text of an image.

use anyhow::{Context, Result};

use crate::modules::{Contents, Kernel};

const BANNER: &str = "// Generated from gpu/src by `cargo xtask ptx`. Do not edit.\n";
const HEADER: [&str; 4] = [".version", ".target", ".address_size", ".extern .shared"];

/// The name of what `Block::apart` calls. Any other call is a function that should have been inlined.
const KEPT_APART: &str = "kept_apart";

/// A module's entry points out of a crate's assembly, with the functions that they call. This leaves out those
/// that only the host calls, and their constants.
pub fn finish(assembly: &str, contents: &Contents) -> Result<String> {
    let all: String = assembly.lines().filter_map(tidy).collect();
    let is_header = |line: &&str| HEADER.iter().any(|start| line.starts_with(start));
    let mut text =
        BANNER.to_owned() + &all.split_inclusive('\n').filter(is_header).collect::<String>();
    if !contents.may_unroll {
        text += ".pragma \"nounroll\";\n";
    }
    for kernel in &contents.kernels {
        let (head, body) = definition(&all, &format!(" {}(", kernel.name))?;
        let mut symbols = Vec::new();
        let mut code = callees(&all, body, &mut symbols)? + head + &directives(kernel) + body;
        // A symbol has a hash of the checkout's path in it, so each gets a number instead.
        for (number, symbol) in symbols.into_iter().enumerate() {
            code = code.replace(symbol, &format!("{}_op{number}", kernel.name));
        }
        text += &code;
    }
    Ok(text)
}

/// The functions that `body` calls, each after those that it calls, and added to `symbols`.
fn callees<'t>(all: &'t str, body: &'t str, symbols: &mut Vec<&'t str>) -> Result<String> {
    let mut code = String::new();
    for symbol in body.split([' ', ',', '\n']).filter(|word| word.contains(KEPT_APART)) {
        if !symbol.contains("_param_") && !symbols.contains(&symbol) {
            symbols.push(symbol);
            let (head, body) = definition(all, &format!(" {symbol}("))?;
            code += &(callees(all, body, symbols)? + head.trim_start_matches(".visible ") + body);
        }
    }
    Ok(code)
}

/// How many registers a thread may take, which Rust has no attribute for.
fn directives(Kernel { max_threads, blocks_per_sm, .. }: &Kernel) -> String {
    format!(".maxntid {max_threads}, 1, 1\n.minnctapersm {blocks_per_sm}\n")
}

/// The head and the body of the function whose first line has this `mark`.
fn definition<'t>(all: &'t str, mark: &str) -> Result<(&'t str, &'t str)> {
    let line_of = |at| &all[all[..at].rfind('\n').map_or(0, |end| end + 1)..];
    let (head, rest) = all
        .match_indices(mark)
        .filter_map(|(at, _)| Some(line_of(at).split_at(line_of(at).find(['{', ';'])?)))
        .find(|(_, rest)| rest.starts_with('{'))
        .with_context(|| format!("no function{mark})"))?;
    let mut depth = 0;
    let end = rest.find(|c| {
        depth += i32::from(c == '{') - i32::from(c == '}');
        depth == 0
    });
    Ok((head, &rest[..end.with_context(|| format!("{mark}) has no end"))? + "}\n".len()]))
}

/// Drops comments and padding, which every program that links the kernels would carry.
fn tidy(line: &str) -> Option<String> {
    let words: Vec<_> = line.split("//").next()?.split_whitespace().collect();
    let line = words.join(" ").replace(", ", ",");
    (!line.is_empty()).then(|| name_shared_space(&shorten_label(line)) + "\n")
}

/// A label holds its function's number, which a change to any other function may move.
fn shorten_label(line: String) -> String {
    let parts =
        line.split_once("$L__BB").and_then(|(front, rest)| Some((front, rest.split_once('_')?.1)));
    parts.map_or(line.clone(), |(front, block)| format!("{front}$B{block}"))
}

/// The only pointers in device code are those into shared memory, but Rust cannot say so. `ptxas` takes
/// what a generic load gives to differ by lane, and with it every branch of an op.
fn name_shared_space(line: &str) -> String {
    const SPACED: [&str; 8] =
        ["param", "global", "shared", "local", "acquire", "release", "relaxed", "volatile"];
    match line.split_once('.') {
        Some((verb @ ("ld" | "st"), rest)) if !SPACED.iter().any(|it| rest.starts_with(it)) => {
            format!("{verb}.shared.{rest}")
        }
        _ => line.replace("cvta.shared.u64", "mov.u64"),
    }
}
