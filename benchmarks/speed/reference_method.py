"""The published spectrogram-and-CNN method, as the reference for CPU time per verdict."""

import numpy as np
import torch
from scipy.signal import spectrogram

WIDTHS = (64, 64, 128, 128, 256, 256, 256)
CLASSES = 7


class ReferenceClassifier:
    """Computes each channel's spectrogram in dB, scales it to 0-255, and applies an untrained CNN."""

    def __init__(self, rate_hz):
        torch.set_num_threads(1)
        self._rate_hz = rate_hz
        layers = []
        for inputs, outputs in zip((513, *WIDTHS), WIDTHS, strict=False):
            layers += [torch.nn.Conv1d(inputs, outputs, 3, stride=2, padding=1), torch.nn.GELU()]
        pooled = torch.nn.AdaptiveAvgPool1d(1), torch.nn.Flatten()
        self._cnn = torch.nn.Sequential(
            *layers, *pooled, torch.nn.Linear(WIDTHS[-1], CLASSES)
        ).eval()

    def classify_window(self, window):
        """Return class probabilities for `window`, the last 10 s of each channel."""
        _, _, power = spectrogram(window, self._rate_hz, nperseg=1024, noverlap=512, nfft=1024)
        level_db = 10 * np.log10(power + 1e-20)
        low = level_db.min(axis=(1, 2), keepdims=True)
        images = 255 * (level_db - low) / (level_db.max(axis=(1, 2), keepdims=True) - low)
        # Classify one channel's image only, the cheaper interpretation of the method.
        with torch.inference_mode():
            return self._cnn(torch.from_numpy(images[:1].astype(np.float32))).softmax(1)
