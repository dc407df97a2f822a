//! Every kind of model, from clips to a file and back, on made-up sounds.

use std::f32::consts::TAU;
use std::sync::{Arc, LazyLock};

use proptest::prelude::{ProptestConfig, any, prop, proptest};
use rand::prelude::*;
use rand::rngs::Xoshiro256PlusPlus;
use tyto_common::sealed::Seal;

use super::*;

const LABELS: [&str; 3] = ["hiss", "hum", "whine"];
const CLIPS_PER_CLASS: usize = 10;

/// A second and a half of one of [`LABELS`], or for class 3 of clicks, played at this speed.
fn sound(class: usize, seed: u64, speed: f32) -> Vec<f32> {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    let (pitch, level) = (speed * random.random_range(0.9..1.1), 10f32.powf(random.random_range(-3.0..-0.5)));
    let sample = |index: usize| {
        let harmonics = |hz: f32| {
            (1..4)
                .map(|k| (TAU * (k as f32 * hz * pitch * index as f32 / RATE_HZ as f32).fract()).sin() / 3.0)
                .sum::<f32>()
        };
        let noise: f32 = random.random_range(-1.0..1.0);
        let click = (index % 4000 < 300).then(|| harmonics(2400.0) * (-((index % 4000) as f32) / 60.0).exp());
        level * [noise, harmonics(110.0) + 0.02 * noise, harmonics(900.0) + 0.02 * noise, click.unwrap_or(0.0)][class]
    };
    (0..24_000).map(sample).collect()
}

/// A protobuf field that holds bytes, and one that holds a small number.
fn field(number: u8, bytes: &[u8]) -> Vec<u8> {
    let length = bytes.len();
    [&[number << 3 | 2, length as u8 | 0x80, (length >> 7) as u8 | 0x80, (length >> 14) as u8], bytes].concat()
}

fn number(number: u8, value: u8) -> Vec<u8> {
    vec![number << 3, value]
}

/// An ONNX network: a dense layer of 32 ReLUs on each of `frames` frames, and their mean over time.
fn small_network(frames: u8) -> Network {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    let weights: Vec<u8> = (0..64 * 32).flat_map(|_| random.random_range(-0.2..0.2f32).to_le_bytes()).collect();
    let node = |operator: &str, inputs: &[&str], output: &str, attribute: &[u8]| {
        let inputs = inputs.iter().flat_map(|input| field(1, input.as_bytes())).collect();
        field(1, &[inputs, field(2, output.as_bytes()), field(4, operator.as_bytes()), attribute.into()].concat())
    };
    let shape: Vec<u8> = [1, frames, 64].into_iter().flat_map(|size| field(1, &number(1, size))).collect();
    let graph = [
        node("MatMul", &["patch", "weights"], "sums", &[]),
        node("Relu", &["sums"], "units", &[]),
        node("ReduceMean", &["units"], "embedding", &field(5, &[field(1, b"axes"), number(8, 1)].concat())),
        field(5, &[number(1, 64), number(1, 32), number(2, 1), field(8, b"weights"), field(9, &weights)].concat()),
        field(11, &[field(1, b"patch"), field(2, &field(1, &[number(1, 1), field(2, &shape)].concat()))].concat()),
        field(12, &field(1, b"embedding")),
    ];
    let file = [number(1, 8), field(7, &graph.concat()), field(8, &number(2, 13))].concat();
    Network::Onnx { file, front_end: FrontEnd::Vggish }
}

fn recipes() -> [Recipe; 5] {
    [
        Recipe::Embedding(small_network(96), HeadKind::Kernel),
        Recipe::Embedding(small_network(96), HeadKind::Perceptron),
        Recipe::Tree(TreeShape::of(1)),
        Recipe::Tree(TreeShape::of(8)),
        Recipe::Eigen,
    ]
}

/// The model's file, and its accuracy on a fold that it was not trained on.
fn train(recipe: Recipe, yamnet: Option<Arc<Yamnet>>) -> (Vec<u8>, f64) {
    let trainer = Trainer::new(recipe, LABELS.map(String::from).into(), yamnet, 1, 1).unwrap();
    let classes: Vec<usize> = (0..LABELS.len() * CLIPS_PER_CLASS).map(|clip| clip / CLIPS_PER_CLASS).collect();
    let study = |(seed, (&class, fold))| trainer.study(&sound(class, seed, 1.0), class, fold).unwrap().unwrap();
    let clips: Vec<Clip> = (0..).zip(classes.iter().zip(assign_folds(&classes))).map(study).collect();
    let (model, mut confusion) = (trainer.fit(&clips, Some(1)).unwrap(), trainer.confusion());
    trainer.test(&model, &clips, 1, &mut confusion);
    assert_eq!(confusion.clips(), 6);
    (model.to_bytes(), confusion.accuracy())
}

static MODELS: LazyLock<[(Vec<u8>, f64); 5]> = LazyLock::new(|| recipes().map(|recipe| train(recipe, None)));

fn classifier(file: &[u8]) -> Result<Classifier, String> {
    Classifier::trained(Model::from_bytes(file)?, None)
}

fn label(classifier: &Classifier, samples: &[f32]) -> String {
    let impressions: Vec<_> = Loudest::of(samples).iter().filter_map(|window| classifier.hear(window).ok()).collect();
    classifier.ranked(&classifier.judge(&impressions))[0].name.to_string()
}

#[test]
fn every_kind_names_new_clips_through_a_doppler_shift_and_knows_what_it_was_not_taught() {
    for (kind, (file, accuracy)) in MODELS.iter().enumerate() {
        assert!(*accuracy > 0.8, "kind {kind}: {accuracy}");
        let classifier = classifier(file).unwrap();
        for (class, expected) in LABELS.into_iter().chain([UNKNOWN]).enumerate() {
            let is_right = |&(seed, speed): &(u64, f32)| label(&classifier, &sound(class, seed, speed)) == expected;
            let right = (100..).zip([0.95, 1.0, 1.05].repeat(2)).filter(is_right).count();
            assert!(right >= 5, "kind {kind}: {right} of 6 were called {expected}");
        }
        assert_eq!(label(&classifier, &[0.0; WINDOW]), UNKNOWN);
    }
}

#[test]
fn a_tree_that_says_other_is_not_made_to_say_unknown() {
    let mut model = Model::from_bytes(&MODELS[2].0).unwrap();
    model.labels.fill(OTHER.into());
    assert_eq!(label(&Classifier::trained(model, None).unwrap(), &sound(3, 100, 1.0)), OTHER);
}

#[test]
fn training_is_repeatable() {
    assert!(recipes().into_iter().zip(&*MODELS).all(|(recipe, (file, _))| train(recipe, None).0 == *file));
}

#[test]
fn a_tree_prints_as_rules_and_keeps_to_its_shape() {
    let rules = |shape| Model::from_bytes(&train(Recipe::Tree(shape), None).0).unwrap().rules().unwrap();
    let usual = rules(TreeShape::of(1));
    assert!(LABELS.iter().all(|label| usual.contains(label)) && usual.contains("  if "), "{usual}");
    for stump in [TreeShape { depth: 1, ..TreeShape::of(1) }, TreeShape { min_leaf_share: 0.4, ..TreeShape::of(1) }] {
        assert_eq!(rules(stump).matches("if ").count(), 1);
    }
}

#[test]
fn a_network_of_another_shape_is_refused() {
    let refusal =
        |network| Trainer::new(Recipe::Embedding(network, HeadKind::Kernel), Vec::new(), None, 0, 0).err().unwrap();
    assert!(refusal(small_network(50)).contains("[1, 50, 64]"));
    assert!(refusal(Network::Onnx { file: b"text".into(), front_end: FrontEnd::Vggish }).contains("cannot be loaded"));
}

#[test]
fn a_model_on_yamnet_adds_its_labels_to_the_pretrained_ones() {
    let yamnet = Some(Arc::new(Yamnet::random()));
    let (file, accuracy) = train(Recipe::Embedding(Network::Yamnet, HeadKind::Kernel), yamnet.clone());
    assert!(accuracy > 0.8, "{accuracy}");
    assert!(classifier(&file).is_err());
    let model = Model::from_bytes(&file).unwrap();
    assert!(model.aliases.iter().all(|shares| (shares.iter().sum::<f32>() - 1.0).abs() < 1e-3));
    let combined = Classifier::combined(model, yamnet).unwrap();
    assert!(["gunshot", "hum", UNKNOWN].iter().all(|&name| combined.labels().contains(&name.into())));
    assert_eq!(label(&combined, &sound(1, 100, 1.0)), "hum");
}

#[test]
fn segments_have_the_edges_of_their_sounds() {
    let classifier = classifier(&MODELS[3].0).unwrap();
    let pause = vec![0.0; 40_000];
    let recording = [pause.clone(), sound(1, 100, 1.0), pause, sound(2, 101, 1.0)].concat();
    for smoothing in [Smoothing::Median(3), Smoothing::Majority(3), Smoothing::Median(1)] {
        let (mut segmenter, mut cutter, mut found) =
            (Segmenter::new(&classifier, smoothing, 0.3), Cutter::default(), Vec::new());
        let mut emit = |segment: Segment| found.push((segment.label.name.to_string(), segment.start_s, segment.end_s));
        let mut push = |start, cut: &[f32]| {
            let impression = Window::new(cut).map(|window| classifier.hear(&window).unwrap());
            segmenter.push(start, cut, classifier.judge(impression.as_slice()), &mut emit);
        };
        cutter.push(&recording, &mut push);
        cutter.finish(&mut push);
        segmenter.finish(&mut emit);
        assert_eq!(found.len(), 2, "{smoothing:?}: {found:?}");
        for ((name, start_s, end_s), expected) in found.iter().zip([("hum", 2.5, 4.0), ("whine", 6.5, 8.0)]) {
            assert!(name == expected.0 && (start_s - expected.1).abs() + (end_s - expected.2).abs() < 0.1, "{found:?}");
        }
    }
}

/// The segments of windows with these confidences in `glass`, `dog`, `siren` and `unknown`, at a steady level but for a
/// click 0.7 s in.
fn segments(smoothing: Smoothing, click: f32, windows: &[[f32; 4]]) -> Vec<(String, f64, f64)> {
    let mut model = Model::from_bytes(&MODELS[2].0).unwrap();
    model.labels = ["glass", "dog", "siren"].map(String::from).into();
    let (classifier, mut found) = (Classifier::trained(model, None).unwrap(), Vec::new());
    let mut emit = |segment: Segment| found.push((segment.label.name.to_string(), segment.start_s, segment.end_s));
    let (mut segmenter, mut samples) = (Segmenter::new(&classifier, smoothing, 0.3), vec![0.01; 10 * WINDOW]);
    samples[11_200..12_000].fill(click);
    for (start, shares) in (0..).step_by(HOP).zip(windows) {
        segmenter.push(start as u64, &samples[start..][..WINDOW], Verdict(shares.into()), &mut emit);
    }
    segmenter.finish(&mut emit);
    found
}

const GLASS: [f32; 4] = [0.8, 0.0, 0.0, 0.2];
const DOG: [f32; 4] = [0.0, 0.8, 0.0, 0.2];
const SIREN: [f32; 4] = [0.0, 0.0, 0.8, 0.2];
const NONE: [f32; 4] = [0.0, 0.0, 0.0, 1.0];

#[test]
fn a_sound_that_only_the_first_window_hears_is_a_segment() {
    assert_eq!(segments(Smoothing::Median(3), 0.5, &[DOG, NONE, NONE]), [("dog".into(), 0.7, 0.75)]);
}

#[test]
fn smoothing_keeps_a_sudden_threat_that_stands_alone_and_no_other_blip() {
    for smoothing in [Smoothing::Median(3), Smoothing::Majority(3)] {
        assert_eq!(segments(smoothing, 0.5, &[NONE, GLASS, NONE]), [("glass".into(), 0.7, 0.75)]);
        assert_eq!(segments(smoothing, 0.02, &[NONE, GLASS, NONE]), []);
        assert_eq!(segments(smoothing, 0.5, &[NONE, DOG, NONE]), []);
    }
    let doubtful = [0.4, 0.25, 0.0, 0.35];
    assert_eq!(segments(Smoothing::Median(3), 0.01, &[NONE, doubtful, doubtful, NONE]).len(), 0);
}

#[test]
fn segments_meet_without_overlap_and_a_tie_keeps_no_blip() {
    let found = segments(Smoothing::Majority(3), 0.01, &[DOG, DOG, GLASS, SIREN, SIREN]);
    assert_eq!(Vec::from_iter(found.iter().map(|(name, ..)| name)), ["dog", "siren"]);
    let found = segments(Smoothing::Median(3), 0.01, &[DOG, DOG, SIREN, SIREN]);
    assert!(found.len() == 2 && found[0].2 == found[1].1 && (found[0].2 - 1.21).abs() < 0.02, "{found:?}");
}

#[test]
fn plain_noise_is_unknown_to_a_model_whose_examples_vary_widely() {
    for recipe in [recipes()[0].clone(), recipes()[2].clone()] {
        let trainer = Trainer::new(recipe, ["hum", "whine"].map(String::from).into(), None, 8, 1).unwrap();
        let study = |seed: usize| {
            let samples = sound(1 + seed % 2, seed as u64, [0.4, 0.7, 1.0, 1.6, 2.5][seed % 5]);
            trainer.study(&samples, seed % 2, seed % 5).unwrap().unwrap()
        };
        let model = trainer.fit(&Vec::from_iter((0..10).map(study)), None).unwrap();
        let classifier = Classifier::trained(model, None).unwrap();
        assert_eq!([0, 2].map(|class| label(&classifier, &sound(class, 100, 1.0))), [UNKNOWN, "whine"]);
    }
}

#[test]
fn a_pretrained_label_stands_unless_it_is_what_yamnet_calls_the_class() {
    let yamnet = Arc::new(Yamnet::random());
    let labels = Classifier::pretrained(yamnet.clone()).labels().to_vec();
    let named = |alias: &str, heard: &str| {
        let mut model = Model::from_bytes(&MODELS[3].0).unwrap();
        model.aliases.fill(labels.iter().map(|label| f32::from(&**label == alias)).collect());
        let combined = Classifier::combined(model, Some(yamnet.clone())).unwrap();
        let mut impression = combined.hear(&Loudest::of(&sound(1, 100, 1.0))[0]).unwrap();
        impression.scores = yamnet.classes().iter().map(|class| f32::from(&**class == heard)).collect();
        combined.ranked(&combined.judge(&[impression]))[0].name.to_string()
    };
    assert_eq!([named("other", "Siren"), named("other", "Chainsaw")], ["siren", "chainsaw"]);
    assert_eq!([named("bird", "Owl"), named("vehicle", "Chainsaw"), named("other", "Insect")], ["hum"; 3]);
    assert_eq!(named("glass", "Shatter"), "glass");
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(150))]

    /// The checksum catches accidents. Here the damage comes with a right checksum.
    #[test]
    fn a_damaged_model_is_refused_or_runs(kind in 0..5usize, changes in prop::collection::vec(any::<(prop::sample::Index, bool, u8)>(), 1..4)) {
        let file = &MODELS[kind].0;
        let mut body = file[file.iter().position(|&byte| byte == b'\n').unwrap() + 1..file.len() - 32].to_vec();
        for (place, is_early, byte) in changes {
            let place = place.index(if is_early { 200.min(body.len()) } else { body.len() });
            body[place] = byte;
        }
        if let Ok(classifier) = classifier(&resealed(model::SEAL, &body)) {
            let name = label(&classifier, &sound(1, 100, 1.0));
            assert!(classifier.labels().contains(&name.into()));
        }
    }
}

fn resealed(seal: Seal, body: &[u8]) -> Vec<u8> {
    use sha2::Digest;
    let empty = seal.close(&());
    let sealed = [&empty[..empty.len() - 32], body].concat();
    [&sealed[..], &sha2::Sha256::digest(&sealed)].concat()
}
