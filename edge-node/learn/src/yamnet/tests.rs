use std::path::PathBuf;

use rand::prelude::*;
use rand::rngs::Xoshiro256PlusPlus;

use super::*;
use crate::matrix::{dot, place_of_max};
use crate::spectrum::{FrontEnd, LogMel};

const CHANNELS: [usize; 14] = [32, 64, 128, 128, 256, 256, 512, 512, 512, 512, 512, 512, 1024, 1024];

/// Weights of YAMNet's shapes that keep the size of their input. The classes get almost no score.
fn random_layers() -> Vec<Weights> {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    let mut layer = |inputs: usize, outputs: usize, bias: f32| Weights {
        values: (0..inputs * outputs).map(|_| random.random_range(-127..=127)).collect(),
        scales: (0..outputs).map(|_| random.random_range(0.012..0.024) / (inputs as f32).sqrt()).collect(),
        biases: (0..outputs).map(|_| bias + random.random_range(-0.1..0.1)).collect(),
    };
    let mut layers = vec![layer(9, CHANNELS[0], 0.0)];
    for pair in CHANNELS.windows(2) {
        layers.extend([layer(9, pair[0], 0.0), layer(pair[0], pair[1], 0.0)]);
    }
    layers.push(layer(1024, CLASSES, -20.0));
    layers
}

impl Yamnet {
    pub(crate) fn random() -> Self {
        let names = crate::vocabulary::named_classes().chain(std::iter::repeat("Insect"));
        Self::new(random_layers(), names.take(CLASSES).map(Into::into).collect())
    }
}

/// The network's own embedding, by the definition of each layer.
fn plain_embedding(layers: &[Weights], patch: &[f32]) -> Vec<f32> {
    let (mut map, mut frames, mut bands) = (patch.to_vec(), PATCH_FRAMES, MEL_BANDS);
    for (index, Weights { values, scales, biases }) in layers[..27].iter().enumerate() {
        let (inputs, outputs, is_pointwise) = (map.len() / (frames * bands), biases.len(), index > 0 && index % 2 == 0);
        let stride = if index == 0 {
            2
        } else if is_pointwise {
            1
        } else {
            STRIDES[index / 2]
        };
        let output = |place: usize| {
            let (point, channel) = (place / outputs, place % outputs);
            let tap = |tap: usize| {
                let frame =
                    (point / (bands / stride) * stride + tap / 3).checked_sub(2 - stride).filter(|&at| at < frames)?;
                let band =
                    (point % (bands / stride) * stride + tap % 3).checked_sub(2 - stride).filter(|&at| at < bands)?;
                let weight = values[if index == 0 { channel * 9 + tap } else { tap * outputs + channel }];
                Some(f32::from(weight) * map[(frame * bands + band) * inputs + channel % inputs])
            };
            let mix = |input: usize| f32::from(values[channel * inputs + input]) * map[point * inputs + input];
            let sum: f32 = if is_pointwise { (0..inputs).map(mix).sum() } else { (0..9).filter_map(tap).sum() };
            (sum * scales[channel] + biases[channel]).clamp(0.0, 6.0)
        };
        map = (0..frames * bands / stride / stride * outputs).map(output).collect();
        (frames, bands) = (frames / stride, bands / stride);
    }
    crate::Matrix::new(1024, map).mean()
}

/// Of the last tapped layer.
fn relative_error(embedding: &[f32], expected: &[f32]) -> f32 {
    let mut error = embedding[EMBEDDING - expected.len()..].to_vec();
    add_scaled(&mut error, expected, -1.0);
    (dot(&error, &error) / dot(expected, expected)).sqrt()
}

#[test]
fn the_kernels_follow_the_definition_of_the_layers() {
    let patch: Vec<f32> = (0..PATCH_FRAMES * MEL_BANDS).map(|place| 4.0 * (place as f32).powf(1.3).sin()).collect();
    let error = relative_error(&Yamnet::random().run(&patch).0, &plain_embedding(&random_layers(), &patch));
    assert!(error < 0.05, "{error}");
}

#[test]
fn another_file_is_refused() {
    assert!(Yamnet::from_tflite(b"TFL3").err().unwrap().contains("SHA-256"));
}

#[test]
#[ignore = "needs TYTO_DATA, the folder of data sets"]
fn the_real_network_meets_its_test_vectors() {
    let sounds = PathBuf::from(std::env::var_os("TYTO_DATA").unwrap()).join("sounds");
    let read = |name| std::fs::read(sounds.join("models/yamnet").join(name)).unwrap();
    let yamnet = Yamnet::from_tflite(&read("yamnet.tflite")).unwrap();
    assert!(yamnet.classes().iter().map(|name| &**name).eq(str::from_utf8(&read("classes.txt")).unwrap().lines()));
    assert!(crate::vocabulary::named_classes().all(|name| yamnet.classes().contains(&name.into())));
    let cases: Vec<serde_json::Value> = serde_json::from_slice(&read("reference_outputs.json")).unwrap();
    assert!(!cases.is_empty());
    for case in cases {
        let expected = |key: &str| serde_json::from_value::<Vec<f32>>(case[key].clone()).unwrap();
        let worst =
            |key, values: &[f32]| expected(key).iter().zip(values).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max);
        let samples =
            tyto_audio::AudioFile::open(&sounds.join(case["file"].as_str().unwrap())).unwrap().read_to_end().unwrap();
        let patch = LogMel::new(FrontEnd::Yamnet)
            .patch(&samples[case["first_sample"].as_u64().unwrap() as usize..][..crate::WINDOW]);
        assert!(worst("logmel_frame_0", patch.row(0)).max(worst("logmel_frame_95", patch.row(95))) < 2e-3);
        let (embedding, scores) = yamnet.run(patch.values());
        assert!(relative_error(&embedding, &expected("embedding")) < 0.03);
        assert!(worst("scores", &scores) < 0.03);
        assert_eq!(*yamnet.classes()[place_of_max(&scores)], *case["top_class"].as_str().unwrap());
    }
}
