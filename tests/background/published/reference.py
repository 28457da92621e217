"""A scalar float64 implementation of each method, from the equations in docs/methods.md."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np


@dataclass
class Gaussian:
    weight: float
    mean: np.ndarray
    variance: float
    idle: int = 0

    def compute_distance(self, x):
        return math.dist(x, self.mean)

    def compute_density(self, x):
        channel_variance = self.variance / 3
        return (
            math.exp(-(self.compute_distance(x) ** 2) / (2 * channel_variance))
            / (2 * math.pi * channel_variance) ** 1.5
        )


class Pixel:
    def __init__(self, settings, x, copies):
        self.settings = settings
        self.had_rank_tie = False  # two ranks were so close that rounding decided their order
        self.gaussians = [Gaussian(1 / copies, x, settings.initial_sigma**2) for _ in range(copies)]

    def find_match(self, x):
        return next(
            (
                gaussian
                for gaussian in self.gaussians
                if gaussian.compute_distance(x) < self.settings.match_sigmas * gaussian.variance**0.5
            ),
            None,
        )

    def is_background(self, match, max_components=math.inf):
        total = 0
        background_components = []
        for gaussian in self.gaussians:
            background_components.append(gaussian)
            total += gaussian.weight
            if total > self.settings.background_weight or len(background_components) == max_components:
                break
        return any(gaussian is match for gaussian in background_components)

    def update_weights(self, match, alpha):
        for gaussian in self.gaussians:
            gaussian.weight = max((1 - alpha) * gaussian.weight + alpha * (gaussian is match), 1e-8)

    def compute_rho(self, gaussian, x, alpha):
        return min(
            1, alpha * gaussian.compute_density(x) if self.settings.rate_rule == "density" else alpha / gaussian.weight
        )

    def update_gaussian(self, gaussian, x, mean_rho, variance_rho):
        gaussian.mean = (1 - mean_rho) * gaussian.mean + mean_rho * x
        gaussian.variance = max(
            (1 - variance_rho) * gaussian.variance + variance_rho * gaussian.compute_distance(x) ** 2,
            self.settings.min_sigma**2,
        )

    def add_component(self, x, replacement="last"):
        if len(self.gaussians) == self.settings.max_components:
            indices = range(len(self.gaussians))[::-1]
            del self.gaussians[-1 if replacement == "last" else min(indices, key=lambda k: self.gaussians[k].weight)]
        weight = self.settings.initial_weight if self.gaussians else 1
        self.renormalise(1 - weight)
        self.gaussians.append(Gaussian(weight, x, self.settings.initial_sigma**2))

    def renormalise(self, total_weight=1):
        total = sum(gaussian.weight for gaussian in self.gaussians)
        for gaussian in self.gaussians:
            gaussian.weight *= total_weight / total

    def sort_components(self):
        keys = {
            "weight": lambda gaussian: gaussian.weight,
            "weight_over_sigma": lambda gaussian: gaussian.weight / gaussian.variance**0.5,
            "weight_over_variance": lambda gaussian: gaussian.weight / gaussian.variance,
        }
        key = keys[self.settings.ranking]
        self.gaussians.sort(key=key, reverse=True)
        self.had_rank_tie |= any(
            math.isclose(key(a), key(b), rel_tol=1e-6) and a.compute_distance(b.mean) > 0
            for a, b in pairwise(self.gaussians)
        )

    def get_background(self):
        return self.gaussians[0].mean


class StaufferGrimson(Pixel):
    def __init__(self, settings, x):
        super().__init__(settings, x, settings.max_components)

    def step(self, x):
        match = self.find_match(x)
        background = self.is_background(match)
        self.update_weights(match, self.settings.learning_rate)
        if match:
            rho = self.compute_rho(match, x, self.settings.learning_rate)
            self.update_gaussian(match, x, rho, rho)
        else:
            self.add_component(x, self.settings.replacement)
        self.sort_components()
        return background


class WeightMean(Pixel):
    def __init__(self, settings, x):
        super().__init__(settings, x, settings.max_components)
        self.image = x

    def step(self, x):
        settings = self.settings
        match = self.find_match(x)
        mean_weight = np.mean([gaussian.weight for gaussian in self.gaussians])
        background = bool(match) and math.dist(x, self.image) < settings.image_distance * max(
            1, match.weight / mean_weight
        )
        beta = settings.mean_rate if background else settings.image_rate
        self.image = (1 - beta) * self.image + beta * x
        self.update_weights(match, settings.learning_rate)
        if match:
            self.update_gaussian(
                match,
                x,
                self.compute_rho(match, x, settings.mean_rate),
                self.compute_rho(match, x, settings.variance_rate),
            )
        else:
            self.add_component(x, settings.replacement)
        self.sort_components()
        return background

    def get_background(self):
        return self.image


class Huang(Pixel):
    def __init__(self, settings, x):
        super().__init__(settings, x, 1)

    def step(self, x):
        settings = self.settings
        match = self.find_match(x)
        background = self.is_background(match)
        self.update_weights(match, settings.learning_rate)
        for gaussian in self.gaussians:
            gaussian.idle = 0 if gaussian is match else gaussian.idle + 1
        if match:
            rho = self.compute_rho(match, x, settings.learning_rate)
            self.update_gaussian(match, x, rho, rho)
        else:
            self.add_component(x)
        last = self.gaussians[-1]
        weak = (
            last.weight < settings.initial_weight
            and last.weight / last.variance**0.5 < settings.initial_weight / settings.initial_sigma
        )
        if weak and last.idle >= settings.expiry_frames:
            self.gaussians.pop()
            self.renormalise()
        self.sort_components()
        return background


class OnlineEm(Pixel):
    def __init__(self, settings, x):
        super().__init__(settings, x, settings.max_components if settings.assignment == "hard" else 1)
        self.samples = 1

    def step(self, x):
        settings = self.settings
        match = self.find_match(x)
        background = self.is_background(match, max_components=settings.max_components - 1)
        tau = max(1 / (self.samples + 1), settings.learning_rate)
        self.samples += 1
        if match:
            likelihoods = [
                gaussian.weight * gaussian.compute_density(x) if settings.assignment == "soft" else gaussian is match
                for gaussian in self.gaussians
            ]
            for gaussian, likelihood in zip(self.gaussians, likelihoods, strict=True):
                p = likelihood / sum(likelihoods)
                gaussian.weight = (1 - tau) * gaussian.weight + tau * p
                self.update_gaussian(gaussian, x, tau * p / gaussian.weight, tau * p / gaussian.weight)
        else:
            self.add_component(x)
        self.sort_components()
        return background


REFERENCES = {"stauffer_grimson": StaufferGrimson, "weight_mean": WeightMean, "huang": Huang, "online_em": OnlineEm}
