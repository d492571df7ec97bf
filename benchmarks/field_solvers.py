"""The solvers of the race for a field that stop at a residual: ours and wavesim. Each imports only its own library."""

import dataclasses

import numpy as np
import scipy.fft
from field_job import Job, distance


class ToResidual:
    """Making one compiles it, by a small run. An *effort* is the relative residual at which it stops."""

    # The residual of the converged field, over the finest accuracy that is asked.
    CONVERGED: float
    residual: float

    def __init__(self, job: Job) -> None:
        small = {
            name: value[::5, ::5, ::5] for name in ("speed", "density", "quality") if np.ndim(value := vars(job)[name])
        }
        self.job = dataclasses.replace(job, positions=job.positions // 5, **small)
        self.set_up(0.1)
        for count in {1, len(job.positions)}:
            self.fields(count)
        self.job = job

    def calibrate(self, accuracies: list[float]) -> tuple[np.ndarray, list[float]]:
        """The converged field, and for each accuracy about the loosest residual that reaches it."""
        converged, efforts, ratio = self._field(self.CONVERGED * min(accuracies)), [], 3.0
        for accuracy in accuracies:
            # Each guess is on the loose side, so the first that passes wastes little.
            rtol = 3 * ratio * accuracy
            while (error := distance(self._field(rtol), converged)) > accuracy:
                rtol = self.residual * min(0.85, 1.3 * accuracy / error)
            efforts.append(rtol)
            ratio = min(ratio, self.residual / error) if error else ratio
        return converged, efforts

    def _field(self, rtol: float) -> np.ndarray:
        self.set_up(rtol)
        return self.fields(1)[0]


class Ours(ToResidual):
    """From the speed to the field, by the default scheme and architecture. The PML has its default width."""

    CONVERGED = 1e-3

    def __init__(self, job: Job, boundary: str) -> None:
        self.layers = {"boundary": boundary, "layer_width": job.layer_width if boundary == "sponge" else None}
        super().__init__(job)

    def set_up(self, effort: float) -> None:
        from neuralhelm import HelmholtzProblem, NeuralHelmholtzPreconditioner

        job, self.precond = self.job, None
        self.problem = HelmholtzProblem(
            job.speed, frequency=job.frequency, spacing=1, density=job.density, quality=job.quality, **self.layers
        )
        self.precond = NeuralHelmholtzPreconditioner(rtol=effort, device="cpu").fit(self.problem)

    def fields(self, count: int) -> np.ndarray:
        points, weights = self.job.positions[:count].reshape(-1, 3), np.kron(np.eye(count), self.job.weights).T
        result = self.precond.solve_with_info(self.problem.point_source(points, weights=weights))
        if not result.converged:
            raise SystemExit(result.message)
        self.residual, self.counts = float(np.max(result.residual)), counts(result)
        return self.problem.field(result.x)

    def details(self) -> dict:
        return self.counts | {"method": self.precond.reason_}


class Wavesim(ToResidual):
    """In single precision, with its own absorbing layer of the same width. Its FFTs are given every core.

    The grid is periodic behind the layers, which takes a fifth of the steps of its default wrapping correction. A wave
    then comes back after crossing two layers, as it does from the wall behind our sponge.
    """

    CONVERGED = 3e-3

    def set_up(self, effort: float) -> None:
        from wavesim.engine import NumpyArray
        from wavesim.utilities import add_absorbing_boundaries

        permittivity = NumpyArray(((self.job.speed.max() / self.job.speed) ** 2).astype(np.complex64))
        self.permittivity, self.model = add_absorbing_boundaries(permittivity, self.job.layer_width, strength=1.0)
        self.threshold = effort**2

    def fields(self, count: int) -> np.ndarray:
        from wavesim.simulate import simulate

        job, fields = self.job, []
        for points in job.positions[:count].astype(int) + job.layer_width:
            with scipy.fft.set_workers(-1):
                field, self.steps, squared = simulate(
                    self.permittivity.gather().copy(),
                    [(np.full((1, 1, 1), weight), point) for weight, point in zip(job.weights, points, strict=True)],
                    wavelength=job.speed.max() / job.frequency,
                    pixel_size=1,
                    boundary_width=0,
                    periodic=(True, True, True),
                    crop_boundaries=False,
                    use_gpu=False,
                    threshold=self.threshold,
                    max_iterations=10**4,
                )
            if not squared < self.threshold:
                raise SystemExit(f"residual {squared**0.5:.0e} after {self.steps} steps")
            fields.append(field[self.model])
        self.residual = float(squared) ** 0.5
        return np.stack(fields)

    def details(self) -> dict:
        return {"steps": self.steps}


def counts(result: object) -> dict[str, int]:
    """From one of our `SolveResult`s, for the source that took most."""
    return {"steps": int(np.max(result.iterations)), "inner": result.inner_iterations}
