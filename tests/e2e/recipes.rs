//! Runs each recipe of the manual, and the README's, in a shell, and compares what it prints with what the manual says.

use std::{env, path::Path, process::Command};

use crate::harness::{Broker, CTL, run};

const MANUAL: &str = include_str!("../../docs/recipes.md");
const README: &str = include_str!("../../README.md");

/// Each command in the `console` blocks of `recipe`, with the output shown under it.
fn transcript(recipe: &str) -> Vec<(&str, String)> {
    let blocks = recipe.split("```").filter_map(|block| block.strip_prefix("console\n"));
    let mut steps: Vec<(_, String)> = Vec::new();
    for line in blocks.flat_map(str::lines) {
        match line.strip_prefix("$ ") {
            Some(command) => steps.push((command, String::new())),
            None => steps.last_mut().unwrap().1 += &format!("{line}\n"),
        }
    }
    steps
}

#[test]
fn every_recipe_prints_what_the_manual_shows() {
    let path = format!("{}:{}", Path::new(CTL).parent().unwrap().display(), env::var("PATH").unwrap());
    let recipes: Vec<_> = MANUAL.split("\n## ").skip(1).chain([README]).map(transcript).collect();
    assert!(!recipes.is_empty() && recipes.iter().all(|steps| !steps.is_empty()));
    for steps in recipes {
        let broker = Broker::start();
        for (command, shown) in steps {
            // The time-out turns a message that never comes into a failure.
            let script = format!("ctl() {{ command ctl --timeout 60 \"$@\"; }}; exec 2>&1; {command}");
            let mut shell = Command::new("sh");
            shell.args(["-c", &script]).env_clear().env("PATH", &path).env("CTL_NODE", broker.socket());
            assert_eq!(run(&mut shell, b"").stdout, shown, "$ {command}");
        }
    }
}
