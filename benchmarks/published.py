"""Rewrites docs/published-models.md: `python -m benchmarks.published [PART ...]`.

Parts that are not named keep their existing text.
"""

import re
import sys
from dataclasses import replace
from functools import partial
from itertools import islice, product
from statistics import fmean, median
from textwrap import fill
from time import process_time

import numpy as np
from threadpoolctl import threadpool_limits

from motord_drivers.signals import CURRENTS
from motord_drivers.simulator.simulation_config import SimulationConfig
from motord_drivers.simulator.waveforms import simulate_signals
from motord_models.inference.onnx_model import ModelInfo, OnnxModel
from motord_models.inference.preprocessing import PreprocessingConfig
from motord_models.training.architectures import ARCHITECTURES
from motord_models.training.datasets import scaling
from motord_models.training.datasets.examples import UNLABELLED, Examples
from motord_models.training.datasets.manifest import load_examples, read_manifest, select_channels
from motord_models.training.datasets.tables import load_table
from motord_models.training.evaluation.validation import cross_validate, evaluate_folds, train_model
from motord_models.training.learners import dbn
from motord_models.training.learners.learner import TrainingOptions
from motord_models.training.plan import plan_fine_tuning
from tests.recordings import DATA
from tools.manual.pages import DOCS, format_table, get_cpu_model

PAGE = DOCS / "published-models.md"
INTRODUCTION = """# The published models, measured

`python -m benchmarks.published` rewrites this page, with `MOTORD_DATA` set to the directory of
public recordings. [Training](training.md) describes the models.

Every score is measured on the exported ONNX file, with data held out from scaling, training and
early stopping. The default settings are the same for every data set, but they were tuned on these
public data sets, so expect lower accuracy on new machines. Where a section names the best of
several models, that selection also biases its score slightly upwards.
"""
STUDY_MODELS = {
    "tree": "71 %",
    "forest": "71 %",
    "mlp": "82 %",
    "raw-cnn": "",
    "spectrogram-cnn": "96 %",
}
STUDY_CLASSES = {
    "healthy": [],
    **{f"short_{n}": [{"type": "stator_turn", "severity": n / 100}] for n in (2, 5, 10)},
    **{f"bars_{n}": [{"type": "rotor_bar", "severity": n}] for n in (1, 2)},
    "bearing": [{"type": "bearing"}],
}
STUDY_MOTOR_COUNT, STUDY_TRAINING_MOTOR_COUNT, STUDY_SAMPLE_COUNT = 48, 32, 100_000
OPERATING_POINT = "Freq_Rated Freq_Gen CC_bus Power I_R_rms I_S_rms I_T_rms Load".split()  # noqa: SIM905
TABLE_MODELS = "forest", "boosted-tree", "svm", "small-mlp"


def format_percent(fraction, digits=1):
    return f"{100 * fraction:.{digits}f} %"


def build_examples(preprocessing, windows):
    """Build `Examples` from in-memory `windows` of (samples, rpm, label, recording, group)."""
    rows = [
        (inputs, *names, (), False)
        for samples, rpm, *names in windows
        if (inputs := preprocessing.compute_model_input(samples, preprocessing.rate_hz, rpm))
        is not None
    ]
    return Examples(*map(np.array, zip(*rows, strict=True)), channels=len(preprocessing.channels))


def load_architecture_examples(name, clips, samples=None, seed=0):
    """Load `clips` as examples, with the preprocessing of the architecture `name`."""
    preprocessing = ARCHITECTURES[name].choose_preprocessing(
        clips, select_channels(clips, None), samples
    )
    return load_examples(clips, preprocessing, augmentation_seed=seed)


def iter_study_records():
    """Yield (signal, rpm, label, recording, group) for each simulated motor, class and load."""
    rng = np.random.default_rng(2026)
    for motor in range(STUDY_MOTOR_COUNT):
        variation = {
            "seed": 900_000 + motor,
            "supply_unbalance": rng.uniform(0, 0.01),
            "gain_error": 0.01,
            "noise": rng.uniform(0.001, 0.004),
            "adc_bits": 12,
        }
        for (label, faults), load_fraction in product(STUDY_CLASSES.items(), (0, 0.5, 1)):
            supply_hz = 25 + 5 * int(rng.integers(6))
            simulation_config = SimulationConfig(
                **variation, faults=faults, load=load_fraction, supply_hz=supply_hz
            )
            signal = np.hstack(
                list(islice(simulate_signals(simulation_config, (*CURRENTS, "flux")), 10))
            )
            rpm = 30 * (
                supply_hz
                - simulation_config.rated_slip * simulation_config.rated_hz * load_fraction
            )
            yield signal, rpm, label, f"{motor} {label} {load_fraction}", f"{motor:02}"


def score_study_model(name, records, channels, rows):
    """Train architecture `name` on signal `rows` of the training motors, and score the others."""
    architecture = ARCHITECTURES[name]
    preprocessing = PreprocessingConfig(
        front_end=architecture.front_end,
        channels=channels,
        rate_hz=10_000,
        samples=STUDY_SAMPLE_COUNT,
    )
    if name == "dbn":
        preprocessing = preprocessing.model_copy(update={"samples": 2048, "turns": 48, "rpm": 1100})
    windows = (
        (signal[rows, : preprocessing.compute_window_length(10_000, rpm)], rpm, *names)
        for signal, rpm, *names in records
    )
    examples = build_examples(preprocessing, windows)
    assert len(examples.labels) == len(records)
    return evaluate_folds(
        architecture,
        examples,
        [examples.groups >= str(STUDY_TRAINING_MOTOR_COUNT)],
        TrainingOptions(),
        "",
    )


def measure_study_experiment():
    """Score every architecture on the study's simulated experiment, and yield Markdown blocks."""
    records = list(iter_study_records())
    sensors = {"current": (CURRENTS, slice(3)), "flux": (("flux",), slice(3, 4))}
    scores = {
        (name, sensor): score_study_model(name, records, *sensors[sensor])
        for name, sensor in product(ARCHITECTURES, sensors)
    }
    errors = {key: score.count - score.correct for key, score in scores.items()}
    yield (
        "Rajini, Harikrishnan and Krismadinata (IJAPE 15(3), 2026) keep their recordings private, "
        "so **these figures are simulated** and are not comparable with theirs. Each of "
        f"{STUDY_MOTOR_COUNT} motors gives a 10 s record at 10 kHz for seven classes (healthy; "
        "inter-turn shorts of 2, 5 and 10 %; one and two broken rotor bars; a bearing defect) at "
        "no, half and full load, on a VFD at 25 to 50 Hz. "
        f"Models train on {STUDY_TRAINING_MOTOR_COUNT} motors, "
        f"and are tested on the {scores['cnn', 'flux'].count} records of the others. All are "
        "trained from scratch on the same records, with no augmentation and one seed. `cnn` and "
        "the study's three networks share one training schedule. The front end of `cnn` was "
        "designed using this simulator, which biases the comparison in its favour."
    )
    yield format_table(
        ("Model", "Errors, current", "Accuracy", "Errors, flux", "Accuracy", "Published"),
        [
            (
                f"`{name}`",
                *(
                    cell
                    for s in sensors
                    for cell in (errors[name, s], format_percent(scores[name, s].accuracy))
                ),
                STUDY_MODELS.get(name, ""),
            )
            for name in ARCHITECTURES
        ],
    )
    for sensor in sensors:
        best_study_model = min(STUDY_MODELS, key=lambda name: errors[name, sensor])
        cnn_errors, study_model_errors = errors["cnn", sensor], errors[best_study_model, sensor]
        yield (
            f"On {sensor}, `cnn` makes {cnn_errors} errors. "
            f"The best of the study's models, `{best_study_model}`, "
            f"makes {study_model_errors}."
        )


def measure_inter_turn_shorts():
    """Cross-validate every architecture on real inter-turn shorts, and yield Markdown blocks."""
    clips = read_manifest(DATA / "turn-faults" / "cropped.csv")
    rows, correct = [], {}
    for name, architecture in ARCHITECTURES.items():
        correct[name] = [
            cross_validate(
                architecture,
                load_architecture_examples(name, clips, seed=seed),
                3,
                TrainingOptions(seed),
            ).correct
            for seed in range(3)
        ]
        examples = load_architecture_examples(name, clips)
        trained = train_model(architecture, examples[examples.groups != "rep3"], TrainingOptions())
        info = ModelInfo(name=name, architecture=name, front_end="", channels=(), classes=("",))
        exported = OnnxModel(trained.export_onnx(info)).predict_probabilities(examples.inputs)
        max_difference = np.abs(exported - trained.predict_probabilities(examples.inputs)).max()
        median_correct = median(correct[name])
        rows.append(
            (
                f"`{name}`",
                ", ".join(map(str, correct[name])),
                format_percent(median_correct / 39),
                f"{max_difference:.0e}",
            )
        )
    yield (
        "The 39 cropped recordings of Cardenas-Cornejo, Ibarra-Manzano et al. (Measurement 222, "
        "2023), cover 13 classes, and are cross-validated by leaving one repetition out. The "
        "authors report 79.5 %. Two recordings labelled as shorts appear healthy, so no model can "
        "score above 37. The last column is the largest difference in any probability between a "
        "model and its ONNX export."
    )
    yield format_table(("Model", "Correct of 39, by seed", "Median", "ONNX difference"), rows)


def relabel_by_location(examples):
    """Return `examples` labelled by fault location, and grouped by fault size.

    Each fault size is a different set of physical bearings.
    """
    parts = np.char.partition(examples.labels, "_")
    # There is one healthy bearing. Its two recordings go to different folds.
    healthy_fold = np.where(examples.groups == "0hp", "007", "021")
    sizes = np.where(parts[:, 0] == "healthy", healthy_fold, parts[:, 2])
    return replace(examples, labels=parts[:, 0], groups=sizes)


def measure_bearing_faults():
    """Cross-validate every architecture on the CWRU bearings, and yield Markdown blocks."""
    clips = read_manifest(DATA / "bearings" / "manifest.csv")
    by_load, by_size = {}, {}
    for name, architecture in ARCHITECTURES.items():
        examples = load_architecture_examples(name, clips, None if name == "cnn" else 2048)
        by_load[name] = cross_validate(architecture, examples, 4, TrainingOptions())
        by_size[name] = cross_validate(
            architecture, relabel_by_location(examples), 3, TrainingOptions()
        )
    yield (
        "The Case Western Reserve University recordings are split into windows of 2,048 samples "
        "(`cnn` needs 1 s). With one load held out, there are ten classes, and each is the same "
        "physical bearing in training and test. With one fault size held out, the four classes "
        "are the three fault locations and healthy, and the faulty test bearings are not in the "
        "training data. He, Yang and Gan report 99.26 % for a DBN on eight conditions; logistic "
        "regression on log spectra identifies the location in 58 %."
    )
    yield format_table(
        (
            "Model",
            "Load held out: windows",
            "Recordings of 38",
            "Size held out: windows",
            "Recordings of 38",
        ),
        [
            (
                f"`{name}`",
                *(format_percent(by_load[name].window_accuracy, 2), by_load[name].correct),
                *(format_percent(by_size[name].window_accuracy), by_size[name].correct),
            )
            for name in ARCHITECTURES
        ],
    )
    best_models = [name for name in ARCHITECTURES if by_load[name].window_accuracy >= 0.999]
    best_model_list = " and ".join(f"`{name}`" for name in best_models) or "no model"
    yield (
        f"With one load held out, {best_model_list} "
        "classified at least 99.9 % of the windows correctly."
    )
    median_accuracies = {}
    for name in best_models:
        examples = relabel_by_location(load_architecture_examples(name, clips, 2048))
        trials = (
            cross_validate(ARCHITECTURES[name], examples, 3, TrainingOptions(seed))
            for seed in range(5)
        )
        median_accuracies[name] = median(trial.window_accuracy for trial in trials)
    medians = ", ".join(
        f"`{name}` {format_percent(accuracy)}" for name, accuracy in median_accuracies.items()
    )
    if median_accuracies:
        yield f"With one fault size held out, their median scores over five seeds are: {medians}."


def measure_dbn_accuracy(architecture, examples, fold_count, label_stride):
    """Return cross-validated window accuracy as text, with one training label in `label_stride`."""
    correct_count = 0
    for test_mask in examples.split_folds(examples.groups, fold_count, 0):
        is_labelled = test_mask | (np.arange(len(test_mask)) % label_stride == 0)
        partly_labelled = replace(
            examples, labels=np.where(is_labelled, examples.labels, UNLABELLED)
        )
        correct_count += (
            test_mask.sum()
            * evaluate_folds(
                architecture, partly_labelled, [test_mask], TrainingOptions(), ""
            ).window_accuracy
        )
    return format_percent(correct_count / len(test_mask), 2)


def measure_deep_belief_network():
    """Compare the DBN with and without pre-training, and yield Markdown blocks."""
    rows = []
    for (dataset_name, fold_count), raw in product(
        (("bearings", 4), ("gearbox", 5)), (False, True)
    ):
        clips = read_manifest(DATA / dataset_name / "manifest.csv")
        architecture = ARCHITECTURES["dbn"]
        preprocessing = architecture.choose_preprocessing(clips, ("vibration",), 2048)
        windows = [
            (
                window / window.std() if dataset_name == "gearbox" else window,
                c.rpm,
                c.label,
                c.name,
                c.group,
            )
            for c in clips
            for window in c.iter_windows(preprocessing, max_windows=64)
        ]
        examples = build_examples(
            preprocessing.model_copy(update={"front_end": "raw-1"}) if raw else preprocessing,
            windows,
        )
        if raw:
            examples = replace(examples, inputs=examples.inputs[:, 0])
            architecture = replace(architecture, fit_scaling=scaling.fit_standard_scaling)
        without_pretraining = replace(
            architecture, fit_model=partial(dbn.fit_dbn, pretrained=False)
        )
        cells = [
            measure_dbn_accuracy(variant, examples, fold_count, label_stride)
            for label_stride, variant in product((1, 10), (architecture, without_pretraining))
        ]
        rows.append((dataset_name, "samples" if raw else "spectrum", *cells))
    yield (
        "The figures are window accuracy, with loads held out. Bearing windows span five shaft "
        "revolutions. The gearbox (Gearboxdata's healthy and broken-tooth recordings) states no "
        "speed, so its windows are 2,048 samples, each scaled to an RMS of 1 so that amplitude "
        "carries no information. With a tenth of the labels, the RBMs are still pre-trained on "
        "every training window. `--arch dbn` takes the windows' spectrum; the published network "
        "took their samples."
    )
    headings = "All labels", "without pre-training", "10 % of labels", "without pre-training"
    yield format_table(("Data", "Input", *headings), rows)


def measure_generator_tables():
    """Cross-validate the table models on the generator data, and yield Markdown blocks."""
    runs = [(f"current_{feature_set}", True) for feature_set in ("fourier", "hos")]
    runs += product(
        (f"flux_{feature_set}" for feature_set in ("fourier", "hos", "scm")), (True, False)
    )
    rows, best = [], 0
    for name, has_operating_point in runs:
        drop = ["idx", *([] if has_operating_point else OPERATING_POINT)]
        examples, _ = load_table(DATA / "tables" / f"generator_{name}.csv", "Class", drop=drop)
        accuracies = [
            cross_validate(
                ARCHITECTURES[model].configure_for_table("whiten"),
                examples,
                10,
                TrainingOptions(),
                True,
            ).accuracy
            for model in TABLE_MODELS
        ]
        best = max(best, *accuracies) if name.startswith("current") else best
        rows.append(
            (name, "kept" if has_operating_point else "dropped", *map(format_percent, accuracies))
        )
    yield (
        "The tables have seven classes of inter-turn short in an induction generator (Xu, "
        "Nascimento et al., Applied Soft Computing 101, 2021). Rows are shuffled into ten folds. "
        "The authors also shuffled. That gives optimistic scores, because all the rows come from "
        "one machine. Their best accuracies are 93.8 % for current and 68.2 % for flux. The "
        "operating-point columns include the three phase currents, so only the results with those "
        "columns dropped measure flux alone."
    )
    yield format_table(
        ("Table", "Operating point", *(f"`{model}`" for model in TABLE_MODELS)), rows
    )
    yield f"The best accuracy on current is {format_percent(best)}."


def measure_parkinsons_table():
    """Cross-validate two models on the Parkinson's table, and yield Markdown blocks."""
    examples, _ = load_table(DATA / "tables" / "parkinsons.csv", "status", group="name")
    examples = replace(examples, groups=np.char.rpartition(examples.groups, "_")[:, 0])
    rows = []
    for (name, published), shuffle in product(
        (("boosted-tree", "84.6 %"), ("small-mlp", "87.0 %")), (True, False)
    ):
        architecture = ARCHITECTURES[name].configure_for_table("min-max")
        trials = [
            cross_validate(architecture, examples, 5, TrainingOptions(seed), shuffle)
            for seed in (0, 1)
        ]
        positive_scores = [vars(trial.classes["1"]) for trial in trials]
        rows.append(
            (
                f"`{name}`",
                "shuffled" if shuffle else "by person",
                format_percent(fmean(trial.accuracy for trial in trials)),
                *(
                    f"{fmean(scores[key] for scores in positive_scores):.3f}"
                    for key in ("f1", "roc_auc", "pr_auc")
                ),
                published if shuffle else "",
            )
        )
    yield (
        "The UCI voice measurements of Little et al. are evaluated with the protocol of Nawi et "
        "al. (2020): min-max scaling and ten 80/20 splits, implemented here as five-fold "
        "cross-validation run twice. Each person has about six rows, so shuffling puts the same "
        "people in the training and test sets. Always predicting Parkinson's scores "
        f"{format_percent(np.mean(examples.labels == '1'))}. "
        "F1 and the areas under the curves are for "
        "the Parkinson's class."
    )
    yield format_table(("Model", "Split", "Accuracy", "F1", "ROC AUC", "PR AUC", "Published"), rows)


def measure_transfer_learning():
    """Compare fine-tuning the base model with training from scratch, and yield Markdown blocks."""
    sets = {
        "turn-faults/cropped.csv": ("rep1", "rep2", "rep3"),
        "bearings/manifest.csv": ("0hp", "2hp"),
        "broken-bars/manifest.csv": ("loaded", "light"),
    }
    rows, comparisons = [], []
    for manifest, groups in sets.items():
        clips, totals = read_manifest(DATA / manifest), np.zeros(3, int)
        adapted = plan_fine_tuning("base", clips, select_channels(clips, None), None).architecture
        for seed in range(5):
            examples = load_architecture_examples("cnn", clips, seed=seed)
            for group in groups:
                scores = [
                    evaluate_folds(
                        architecture,
                        examples,
                        [examples.groups != group],
                        TrainingOptions(seed),
                        "",
                    )
                    for architecture in (adapted, ARCHITECTURES["cnn"])
                ]
                totals += scores[0].correct, scores[1].correct, scores[0].count
        name = manifest.partition("/")[0]
        rows.append(
            (
                name,
                totals[2],
                *(format_percent(correct_count / totals[2]) for correct_count in totals[:2]),
            )
        )
        comparisons.append((name, totals[0] > totals[1]))
    yield (
        "Each model is trained on one real recording of each class, and tested on all the others. "
        "Each repetition or load that has every class is the training set once, with five seeds."
    )
    yield format_table(("Data", "Tests", "`--from base`", "From scratch"), rows)
    improved_datasets = [name for name, is_improved in comparisons if is_improved]
    yield (
        f"`--from base` beats training from scratch on {len(improved_datasets)} of {len(sets)}: "
        f"{', '.join(improved_datasets) or 'none'}."
    )


PARTS = {
    "study": ("The study's experiment, simulated", measure_study_experiment),
    "shorts": ("Real shorted turns", measure_inter_turn_shorts),
    "bearings": ("Real bearings", measure_bearing_faults),
    "belief": ("The deep belief network", measure_deep_belief_network),
    "generator": ("Generator tables", measure_generator_tables),
    "parkinsons": ("The Parkinson's table", measure_parkinsons_table),
    "transfer": ("Adapting the pretrained model", measure_transfer_learning),
}
"""Maps each command-line name to its section's heading and the function that measures it."""


def main(names):
    if unknown := set(names) - set(PARTS):
        sys.exit(f"no part {unknown.pop()}; choose from {', '.join(PARTS)}")
    if not DATA.is_dir() and names != ["study"]:
        sys.exit(f"no real recordings at {DATA}; set MOTORD_DATA")
    for name in names or PARTS:
        heading, measure_part = PARTS[name]
        start_s = process_time()
        blocks = [text if text[0] == "|" else fill(text, 100) for text in measure_part()]
        blocks.append(
            f"Part `{name}` took {process_time() - start_s:.0f} s of one {get_cpu_model()} core."
        )
        print(body := "\n\n".join(blocks), flush=True)
        page = PAGE.read_text() if PAGE.exists() else ""
        sections = dict(re.findall(r"^## (.*?)\n\n(.*?)\n*(?=^## |\Z)", page, re.M | re.S))
        sections[heading] = body
        titles = [title for title, _ in PARTS.values() if title in sections]
        PAGE.write_text(INTRODUCTION + "".join(f"\n## {t}\n\n{sections[t]}\n" for t in titles))


if __name__ == "__main__":
    with threadpool_limits(1):
        main(sys.argv[1:])
