//! A node's configuration file, in which each key is an option of `run`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context, anyhow};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, Command, ValueHint};
use toml::{Spanned, Value};
use tyto_common::program::read_text;

/// Reads `words` as the options `A`, taking from the file what they leave out.
pub(super) fn read<A: clap::Args>(path: &Path, words: impl IntoIterator<Item = OsString>) -> anyhow::Result<A> {
    let text = read_text(path)?;
    let keys: BTreeMap<Spanned<String>, Value> = toml::from_str(&text).with_context(|| path.display().to_string())?;
    let mut command = A::augment_args(Command::new("run").no_binary_name(true));
    let (words, mut in_file) = (Vec::from_iter(words), Vec::new());
    let given = command.clone().ignore_errors(true).try_get_matches_from(&words)?;
    for (key, value) in keys {
        let (name, line) = (key.get_ref().replace('_', "-"), text[..key.span().start].matches('\n').count() + 1);
        let at_line = |cause| anyhow!("{} line {line}: {cause}", path.display());
        let (option, defaults) = checked(&command, &name, &value, path.parent().unwrap_or(path)).map_err(at_line)?;
        // Clap lets a default stand beside an option that it conflicts with.
        let opposes = |one, other| command.get_arg_conflicts_with(one).contains(&other);
        let rivals = Vec::from_iter(command.get_arguments().filter(|&it| opposes(it, option) || opposes(option, it)));
        let is_given = |rival: &&Arg| given.value_source(rival.get_id().as_str()) == Some(ValueSource::CommandLine);
        if value == Value::Boolean(false) || rivals.iter().any(is_given) {
            continue;
        } else if let Some(rival) = rivals.iter().find(|rival| in_file.contains(rival.get_id())) {
            return Err(at_line(format!("{} cannot stand beside {}", key.get_ref(), rival.get_id())));
        }
        let id = option.get_id().clone();
        command = command.mut_arg(&id, |option| option.default_values(defaults));
        in_file.push(id);
    }
    Ok(A::from_arg_matches(&command.try_get_matches_from(words)?)?)
}

/// The option that a key names, and its value as words.
fn checked<'a>(
    command: &'a Command,
    name: &str,
    value: &Value,
    folder: &Path,
) -> Result<(&'a Arg, Vec<String>), String> {
    let options = || command.get_arguments().filter(|option| option.get_long().is_some_and(|long| long != "config"));
    let option = options().find(|option| option.get_long() == Some(name)).ok_or_else(|| {
        let known: Vec<_> = options().filter_map(Arg::get_long).collect();
        format!("unknown key '{name}'; the keys are {}", known.join(", ").replace('-', "_"))
    })?;
    let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    let words: Vec<_> = values.iter().map(|value| word(option, value, folder)).collect();
    // Alone, and as an option that takes a value, so that a mistake is put down to its line.
    let action = if option.get_action().takes_values() { option.get_action().clone() } else { ArgAction::Set };
    let alone = Arg::new(name.to_owned()).long(name.to_owned()).value_parser(option.get_value_parser().clone());
    Command::new("run")
        .no_binary_name(true)
        .arg(
            alone.action(action).value_delimiter(option.get_value_delimiter()).ignore_case(option.is_ignore_case_set()),
        )
        .try_get_matches_from(words.iter().map(|word| format!("--{name}={word}")))
        .map_err(|error| error.to_string().lines().next().unwrap_or_default().replacen("error: ", "", 1))?;
    Ok((option, words))
}

/// A path starts from the file's folder. So does any other word that names a file there, as an array's or a server's may.
fn word(option: &Arg, value: &Value, folder: &Path) -> String {
    let Value::String(text) = value else { return value.to_string() };
    let is_path = match option.get_value_hint() {
        ValueHint::AnyPath => true,
        _ => matches!(option.get_long(), Some("array" | "server")) && folder.join(text).is_file(),
    };
    if is_path { folder.join(text).display().to_string() } else { text.clone() }
}

#[cfg(test)]
mod tests {
    use std::path::PathBuf;

    use super::*;

    #[derive(clap::Args, Debug, PartialEq)]
    struct Options {
        #[arg(long)]
        node: Option<String>,
        #[arg(long)]
        wave_speed: Option<f64>,
        #[arg(long)]
        model: Option<PathBuf>,
        #[arg(long, conflicts_with = "wave_speed")]
        temperature: Option<f64>,
        #[arg(long)]
        mask: Vec<u32>,
    }

    fn options(text: &str, words: &[&str]) -> (Result<Options, String>, PathBuf) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("node.toml");
        std::fs::write(&path, text).unwrap();
        (read(&path, words.iter().map(Into::into)).map_err(|error| format!("{error:#}")), folder.path().into())
    }

    #[test]
    fn options_win_over_the_file() {
        let (read, folder) = options("node = 'a'\nwave_speed = 340\nmodel = 'm'\nmask = [1, 2]", &["--node", "b"]);
        let model = Some(folder.join("m"));
        assert_eq!(
            read,
            Ok(Options { node: Some("b".into()), wave_speed: Some(340.0), model, temperature: None, mask: vec![1, 2] })
        );
        let air = |text, words| options(text, words).0.map(|read| (read.wave_speed, read.temperature));
        assert_eq!(air("wave_speed = 340", &["--temperature", "5"]), Ok((None, Some(5.0))));
        assert_eq!(air("temperature = 5", &["--wave-speed", "340"]), Ok((Some(340.0), None)));
    }

    #[test]
    fn a_mistake_is_put_down_to_its_line() {
        for (text, expected) in [
            ("node = 'a'\nnmae = 'b'", "node.toml line 2: unknown key 'nmae'"),
            ("\n\nwave_speed = 'fast'", "node.toml line 3: invalid value 'fast'"),
            ("temperature = 5\nwave_speed = 340", "node.toml line 2: wave_speed cannot stand beside temperature"),
        ] {
            let error = options(text, &[]).0.unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }
}
