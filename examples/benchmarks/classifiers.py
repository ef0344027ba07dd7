"""A supervised image classifier: the samplers' downstream model."""

import numpy as np
import torch
from torch import nn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BATCH_SIZE = 128


def build_small_cnn(X, y):
    channel_count = X.shape[3] if X.ndim == 4 else 1
    layers = []
    for in_channels, out_channels in (channel_count, 16), (16, 32), (32, 64):
        layers += [nn.Conv2d(in_channels, out_channels, 3, 2, 1), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten(), nn.LazyLinear(int(y.max()) + 1))


def augment_batch(x, flip):
    """Apply a random crop with edge padding, and if `flip` a random horizontal flip."""
    count, _, height, width = x.shape
    max_shift = height // 8

    def sample_indices(size):
        shifts = torch.randint(-max_shift, max_shift + 1, (count, 1))
        return (torch.arange(size) + shifts).clamp(0, size - 1)

    rows = sample_indices(height)
    columns = sample_indices(width)
    if flip:
        columns = torch.where(torch.rand(count, 1) < 0.5, columns.flip(1), columns)
    crops = x[torch.arange(count)[:, None, None], :, rows[..., None], columns[:, None]]
    return crops.permute(0, 3, 1, 2)


def fit_predict_proba(network, X, y, X_test, steps, *, augment=False, flip=False):
    """Train `network` with Adam, and return its class probabilities on `X_test`.

    `augment` and `flip` apply `augment_batch`.
    """
    subsample = X[:: len(X) // 1000 + 1]
    mean = subsample.mean()
    std = subsample.std()

    def encode_images(images):
        x = (torch.tensor(images, device=DEVICE).float() - mean) / (2 * std)
        return x[:, None] if x.ndim == 3 else x.permute(0, 3, 1, 2)

    network.to(DEVICE).train()(encode_images(X[:2]))  # Initialises lazy layers.
    optimizer = torch.optim.Adam(
        network.parameters(), 3e-3, betas=(0.9, 0.99), fused=True
    )
    scheduler = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min(1, 2 - 2 * step / steps)
    )
    weights = torch.ones(len(y), dtype=torch.float64)
    batches = weights.multinomial(BATCH_SIZE * steps, replacement=True).view(steps, -1)
    for indices in batches.numpy():
        x = encode_images(X[indices])
        if augment:
            x = augment_batch(x, flip)
        labels = torch.tensor(y[indices], device=DEVICE)
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(x), labels).backward()
        optimizer.step()
        scheduler.step()
    with torch.no_grad():
        chunks = np.array_split(X_test, len(X_test) // 500 + 1)
        logits = torch.cat([network.eval()(encode_images(chunk)) for chunk in chunks])
    return logits.softmax(1).cpu().numpy()


def resample_images(sampler, X, y):
    """Resample images, flattening them for a sampler that accepts only tables."""
    if sampler is None:
        return X, y
    if hasattr(sampler, "image_shape"):
        return sampler.fit_resample(X, y)
    if hasattr(sampler, "k_neighbors"):
        sampler.set_params(k_neighbors=min(5, np.bincount(y).min() - 1))
    rows, y = sampler.fit_resample(X.reshape(len(X), -1).astype(np.float32), y)
    return rows.round().astype(X.dtype).reshape(-1, *X.shape[1:]), y
