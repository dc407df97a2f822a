//! Trains the autoencoder on reconstruction error plus the KL term.

use std::f32::consts::{LN_2, PI};

use nalgebra::DMatrix;
use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand_distr::{Distribution, StandardNormal};

use super::network::{Adam, Network};
use super::pairs::{self, Example};
use super::{DECODER, ENCODER, LATENT, Model, PATCH, share};

const BATCH: usize = 256;
/// Examples are mixed and shuffled for this many steps at a time, which is some sixty pairs.
const ROUND_STEPS: usize = 350;
const PEAK_RATE: f32 = 3e-3;
const WARM_UP_STEPS: f32 = 100.0;
/// The weight of the KL term. At 1 it would cost more to describe a faint sound than to drop it.
const KL_WEIGHT: f32 = 0.001;
const MAX_LOG_VARIANCE: f32 = 4.0;

/// What to train on. Neither list may be empty, and the clips are at [`TRAINING_RATE_HZ`](super::TRAINING_RATE_HZ).
pub struct Training<'a> {
    /// Sounds to keep.
    pub clean: &'a [Vec<f32>],
    /// Noise to remove.
    pub noise: &'a [Vec<f32>],
    /// How many batches to learn from.
    pub steps: usize,
    /// The same seed gives the same model on the same kind of processor.
    pub seed: u64,
}

/// How training is going. The losses are means per patch since the last report, on pairs never seen before.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    /// The steps done.
    pub steps: usize,
    /// The squared error of the decoded patch, where plain spectral subtraction's is about 1.
    pub reconstruction: f32,
    /// The divergence of the code from a standard normal one, in nats.
    pub kl: f32,
}

/// One network's values and slopes for a batch, and its optimiser.
struct Pass {
    values: Vec<DMatrix<f32>>,
    slopes: Vec<DMatrix<f32>>,
    adam: Adam,
}

struct Learner {
    model: Model,
    encoding: Pass,
    decoding: Pass,
}

impl Learner {
    fn new(batch: usize, random: &mut StdRng) -> Self {
        let model = Model { encoder: Network::random(&ENCODER, random), decoder: Network::random(&DECODER, random) };
        let pass = |of: &Network| Pass { values: of.room(batch), slopes: of.room(batch), adam: Adam::new(of) };
        Self { encoding: pass(&model.encoder), decoding: pass(&model.decoder), model }
    }

    /// Finds the gradient of a batch's summed loss, and gives its reconstruction error and KL term.
    fn measure(&mut self, batch: &[&Example], random: &mut StdRng) -> (f32, f32) {
        let Self { model, encoding, decoding } = self;
        for (features, example) in encoding.values[0].as_mut_slice().as_chunks_mut().0.iter_mut().zip(batch) {
            *features = example.features;
        }
        let codes = model.encoder.forward(&mut encoding.values);
        let log_variances = codes.rows(LATENT, LATENT).map(|log| log.min(MAX_LOG_VARIANCE));
        let (means, sigmas) = (codes.rows(0, LATENT).into_owned(), log_variances.map(|log| (0.5 * log).exp()));
        let jitter = sigmas.map(|sigma| sigma * Distribution::<f32>::sample(&StandardNormal, random));
        let kl = 0.5 * (means.norm_squared() + sigmas.norm_squared() - log_variances.sum() - means.len() as f32);

        decoding.values[0] = &means + &jitter;
        let outputs = model.decoder.forward(&mut decoding.values).as_slice().as_chunks::<PATCH>().0;
        let slopes = decoding.slopes[DECODER.len() - 1].as_mut_slice().as_chunks_mut::<PATCH>().0;
        let mut errors = [0.0; PATCH];
        for ((outputs, slopes), example) in outputs.iter().zip(slopes).zip(batch) {
            for bin in 0..PATCH {
                let share = share(outputs[bin]);
                let (miss, weight) = (share - example.shares[bin], example.weights[bin]);
                errors[bin] += weight * miss * miss;
                slopes[bin] = 2.0 * weight * miss * LN_2 * share * (1.0 - share);
            }
        }
        model.decoder.backward(&decoding.values, &mut decoding.slopes, &mut decoding.adam.gradient, true);

        let (at_code, slopes) = (&decoding.slopes[0], &mut encoding.slopes[ENCODER.len() - 1]);
        let at_log_variance = |slope, jitter, sigma| 0.5 * (slope * jitter + KL_WEIGHT * (sigma * sigma - 1.0));
        slopes.rows_mut(0, LATENT).copy_from(&(at_code + means * KL_WEIGHT));
        slopes.rows_mut(LATENT, LATENT).copy_from(&at_code.zip_zip_map(&jitter, &sigmas, at_log_variance));
        model.encoder.backward(&encoding.values, &mut encoding.slopes, &mut encoding.adam.gradient, false);
        (errors.iter().sum(), kl)
    }
}

/// Trains a model on pairs that it mixes as it goes, and reports every few hundred steps.
pub fn train(training: &Training, mut report: impl FnMut(Progress)) -> Model {
    assert!([training.clean, training.noise].iter().all(|clips| clips.iter().any(|clip| !clip.is_empty())));
    let mut random = StdRng::seed_from_u64(training.seed);
    let (mut learner, mut examples) = (Learner::new(BATCH, &mut random), Vec::new());
    for first in (0..training.steps).step_by(ROUND_STEPS) {
        let steps = ROUND_STEPS.min(training.steps - first);
        examples.clear();
        while examples.len() < steps * BATCH {
            pairs::mix(training.clean, training.noise, &mut random, &mut examples);
        }
        let mut order: Vec<_> = examples.iter().collect();
        order.shuffle(&mut random);
        let mut progress = Progress { steps: first + steps, ..Progress::default() };
        for (step, batch) in (first..first + steps).zip(order.chunks_exact(BATCH)) {
            let (reconstruction, kl) = learner.measure(batch, &mut random);
            progress.reconstruction += reconstruction / (steps * BATCH) as f32;
            progress.kl += kl / (steps * BATCH) as f32;
            let cooling = 0.5 + 0.5 * (PI * step as f32 / training.steps as f32).cos();
            let rate = PEAK_RATE * cooling * ((step + 1) as f32 / WARM_UP_STEPS).min(1.0);
            learner.encoding.adam.step(&mut learner.model.encoder, rate);
            learner.decoding.adam.step(&mut learner.model.decoder, rate);
        }
        report(progress);
    }
    learner.model
}

#[cfg(test)]
mod tests {
    use rand::RngExt;

    use super::*;

    #[test]
    fn the_gradient_is_that_of_the_loss() {
        let mut random = StdRng::seed_from_u64(1);
        let mut example = || Example {
            features: random.random(),
            shares: random.random(),
            weights: random.random(),
            plain_error: 1.0,
        };
        let examples: Vec<_> = (0..32).map(|_| example()).collect();
        let (batch, mut learner) = (examples.iter().collect::<Vec<_>>(), Learner::new(32, &mut random));
        let loss = |learner: &mut Learner| {
            let (reconstruction, kl) = learner.measure(&batch, &mut StdRng::seed_from_u64(2));
            reconstruction + KL_WEIGHT * kl
        };
        for in_encoder in [true, false] {
            let before = loss(&mut learner);
            let (network, pass) = match in_encoder {
                true => (&mut learner.model.encoder, &learner.encoding),
                false => (&mut learner.model.decoder, &learner.decoding),
            };
            // A step down the gradient, of the size that should take 0.02 off the loss.
            let size = 0.02 / pass.adam.gradient.iter().map(|slope| slope * slope).sum::<f32>();
            crate::bins::combine(&mut network.weights, &pass.adam.gradient, |weight, slope| weight - size * slope);
            let fall = before - loss(&mut learner);
            assert!((0.016..0.024).contains(&fall), "{fall}");
        }
    }
}
