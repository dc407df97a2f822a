//! Where YAMNet's weights are kept, and `tyto-edge fetch-model`, which puts them there.

use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use tyto_learn::Yamnet;

const URL: &str = "https://raw.githubusercontent.com/tensorflow/tflite-support/\
    dd3362ea685bb7ab1f7268c81ec567d3b720ae57/tensorflow_lite_support/cc/test/testdata/task/audio/\
    yamnet_audio_classifier_with_metadata.tflite";
const FILE: &str = "yamnet.tflite";
/// For the server to answer, and for the whole file to come over a slow link.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
const TIMEOUT: Duration = Duration::from_secs(1800);

/// The file is in the models' folder, or in a folder `yamnet` within it.
fn path() -> anyhow::Result<PathBuf> {
    let named = std::env::var_os("TYTO_MODELS").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    let folder =
        named.or_else(|| Some(dirs::cache_dir()?.join("tyto"))).context("set TYTO_MODELS to a folder for YAMNet")?;
    Ok(Some(folder.join("yamnet").join(FILE)).filter(|nested| nested.exists()).unwrap_or_else(|| folder.join(FILE)))
}

/// Loads the pretrained network. The error says how to get it.
pub(crate) fn yamnet() -> anyhow::Result<Arc<Yamnet>> {
    let path = path()?;
    let file = tyto_common::program::read_bounded(&path, super::MAX_MODEL_MIB).map_err(|error| match error.kind() {
        std::io::ErrorKind::NotFound => format!("YAMNet is not at {}", path.display()),
        _ => format!("{}: {error}", path.display()),
    });
    let yamnet = file
        .and_then(|file| Yamnet::from_tflite(&file).map_err(|cause| format!("{} is damaged: {cause}", path.display())));
    yamnet.map(Arc::new).map_err(|cause| anyhow!("{cause}; run `tyto-edge fetch-model` to get it"))
}

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Another address of the same file, such as a mirror on your own network [default: Google's repository]
    #[arg(long, default_value = URL, hide_default_value = true)]
    url: String,
}

pub(crate) fn fetch(Args { url }: &Args) -> anyhow::Result<()> {
    let path = path()?;
    if yamnet().is_ok() {
        tracing::info!("YAMNet is already at {}", path.display());
        return Ok(());
    }
    if let Some(folder) = path.parent() {
        std::fs::create_dir_all(folder).with_context(|| folder.display().to_string())?;
    }
    tracing::info!("fetching YAMNet (Google, Apache-2.0, 4 MB) from {url}");
    let file = download(url).with_context(|| url.clone())?;
    Yamnet::from_tflite(&file).map_err(|cause| anyhow!("{url}: this is not YAMNet, and is not kept: {cause}"))?;
    // A node that starts meanwhile sees the whole file or none.
    tyto_common::program::write_whole(&path, file).with_context(|| path.display().to_string())?;
    tracing::info!("its SHA-256 is right, and it is now at {}", path.display());
    Ok(())
}

fn download(url: &str) -> anyhow::Result<Vec<u8>> {
    let request =
        ureq::get(url).config().timeout_connect(Some(ANSWER_TIMEOUT)).timeout_recv_response(Some(ANSWER_TIMEOUT));
    let body = request.timeout_global(Some(TIMEOUT)).build().call()?.into_body().into_reader();
    let (progress, mut file) = (super::progress("YAMNet", Yamnet::FILE_BYTES, "{bytes} of {total_bytes}")?, Vec::new());
    progress.wrap_read(body).take(Yamnet::FILE_BYTES + 1).read_to_end(&mut file)?;
    Ok(file)
}
