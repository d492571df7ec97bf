"""Every public job on a GPU, or else on the pretend device. `test_devices.py` runs this in a process of its own."""

import contextlib
import gc
import pickle

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from devices import pretend
from scipy.sparse.linalg import gmres, splu
from volume_methods import KINDS, only

from neuralhelm import (
    Acquisition,
    HelmholtzProblem,
    NeuralHelmholtzPreconditioner,
    WideBandInverter,
    datasets,
    filtered_back_projection,
    full_waveform_inversion,
    invert_survey,
    plot,
    simulate_scattering,
    simulate_survey,
    train_solver,
)
from neuralhelm.scattering import simulation
from neuralhelm.solvers.kinds import Kind

IS_REAL = torch.cuda.is_available()
SPEED = 1 + 0.3 * np.sin(np.arange(30)[:, None] / 5) * np.cos(np.arange(34) / 7)
OPTIONS = {"spacing": 1, "layer_width": 8}
SURVEY = OPTIONS | {"sources": [(2, 4), (9, 20.5)], "receivers": [(27, 1), (25.5, 22)], "frequencies": 0.07}


@pytest.fixture(scope="module")
def gpu():
    return torch.device("cuda", 0) if IS_REAL else pretend.install()


def allocations():
    return torch.cuda.memory_stats().get("allocation.all.allocated", 0) if IS_REAL else pretend.CARD.allocations


@contextlib.contextmanager
def using_the_gpu():
    before = allocations()
    yield
    assert allocations() > before + 30


@contextlib.contextmanager
def little_room():
    gc.collect()
    if IS_REAL:
        torch.cuda.empty_cache()
        torch.cuda.set_per_process_memory_fraction(
            (torch.cuda.memory_reserved() + 2**21) / torch.cuda.mem_get_info()[1]
        )
    pretend.CARD.largest = 2**14
    try:
        yield
    finally:
        pretend.CARD.largest = np.inf
        if IS_REAL:
            torch.cuda.set_per_process_memory_fraction(1.0)


@pytest.fixture(autouse=True)
def small_jobs_go_there_too(gpu, monkeypatch):
    monkeypatch.setattr("neuralhelm.solvers.choice._QUICKER_ON_CPU", 0)


@pytest.fixture(params=["meta", "cuda"] if IS_REAL else ["meta"])
def other_defaults(request):
    """TF32, and another default device. "meta" shows up every tensor that is made without naming its device."""
    torch.set_float32_matmul_precision("high")
    with torch.device(request.param):
        yield
    assert torch.get_float32_matmul_precision() == "high"
    assert torch.backends.cuda.matmul.allow_tf32
    torch.set_float32_matmul_precision("highest")


@pytest.fixture
def ring():
    return Acquisition(frequencies=[1.5, 3], n_sources=8, n_receivers=8, grid_size=24)


def distance(found, expected):
    found = found.numpy(force=True) if isinstance(found, torch.Tensor) else found
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def bumps(ring, *heights):
    y, x = ring.axes
    return np.multiply.outer(heights, np.exp(-(y[:, None] ** 2 + x**2) / 0.03))


@pytest.mark.usefixtures("other_defaults")
@pytest.mark.parametrize(("architecture", "most"), [("two-grid", 7), ("exact", 1)])
def test_solves(gpu, architecture, most, rng):
    A = HelmholtzProblem(SPEED, frequency=0.07, **OPTIONS).matrix()
    b, factors = rng.standard_normal((A.shape[0], 2)) + 0j, splu(A.tocsc())
    with using_the_gpu():
        precond = NeuralHelmholtzPreconditioner(architecture=architecture).fit(A)
    for trans in "NH":
        result = precond.solve_with_info(torch.from_numpy(b).to(gpu), trans=trans)
        assert (result.x.device, result.converged) == (gpu, True)
        assert result.iterations <= most
        assert distance(result.x, factors.solve(b, trans)) < 1e-5
    x, info = gmres(A, b[:, 0], M=pickle.loads(pickle.dumps(precond)).as_linear_operator(), rtol=1e-9, maxiter=2)
    assert info == 0
    assert distance(x, factors.solve(b[:, 0])) < 1e-6


def test_held_nodes_uneven_rows_and_a_matrix_with_no_grid(gpu, rng):
    waves = HelmholtzProblem(SPEED, frequency=0.07, spacing=1, boundary="sommerfeld").matrix()
    held = np.pad(np.zeros((28, 32)), 1, constant_values=1).ravel()
    A, order = sp.diags_array(1e12 * (1 - held)) @ waves + sp.diags_array(held), rng.permutation(len(held))
    expected = splu((sp.diags_array(1 - held) @ waves + sp.diags_array(held)).tocsc()).solve(held + 0j)
    with using_the_gpu():
        assert distance(NeuralHelmholtzPreconditioner(architecture="two-grid").fit(A).solve(held), expected) < 1e-5
    x = NeuralHelmholtzPreconditioner().fit(A.tocsr()[order][:, order]).solve(torch.from_numpy(held[order]).to(gpu))
    assert x.device == gpu
    assert distance(x, expected[order]) < 1e-8


@pytest.mark.usefixtures("other_defaults")
def test_the_papers_network_is_the_same_map_as_on_a_cpu():
    problem = datasets.make_paper_problem([[0, 1], [1, 0]], 63)
    with using_the_gpu():
        there = NeuralHelmholtzPreconditioner(architecture="mgcfnn").fit(problem.matrix).as_linear_operator()
    here = NeuralHelmholtzPreconditioner(architecture="mgcfnn", device="cpu").fit(problem.matrix).as_linear_operator()
    assert distance(there @ problem.source, here @ problem.source) < 2e-5
    assert distance(there.H @ problem.source, here.H @ problem.source) < 2e-5


@pytest.mark.usefixtures("other_defaults")
def test_gradients_stay_on_the_models_device(gpu):
    here = torch.from_numpy(SPEED).requires_grad_()
    simulate_survey(here, device="cpu", **SURVEY).abs().sum().backward()
    speed = torch.from_numpy(SPEED).to(gpu).requires_grad_()
    problem = HelmholtzProblem(speed, frequency=0.07, **OPTIONS)
    precond, b = NeuralHelmholtzPreconditioner().fit(problem), problem.point_source(SURVEY["sources"])
    u = precond.solve(b)
    by_steps, whole = problem.sample(u, SURVEY["receivers"]), simulate_survey(speed, **SURVEY)
    results = b, u, problem.field(u), by_steps, whole, precond.solve(b.numpy(force=True))
    assert {each.device for each in results} == {gpu}
    for data in (by_steps, whole):
        assert distance(torch.autograd.grad(data.abs().sum(), speed)[0], here.grad.numpy()) < 1e-6
    f = torch.ones(SPEED.shape, device=gpu, requires_grad=True)
    assert HelmholtzProblem(SPEED, frequency=0.07, **OPTIONS).source(f).device == gpu


@pytest.mark.usefixtures("other_defaults")
@pytest.mark.parametrize("architecture", ["exact", "layered"])
def test_a_survey_of_a_volume_and_its_gradient(gpu, architecture):
    volume = SPEED[:6, None, :8] + 0.02 * np.arange(7)[:, None]
    places = [(1, 2.5, 3), (4.2, 5, 6.5)]
    survey = {"sources": places, "receivers": places, "frequencies": 0.1, "spacing": 1, "layer_width": 3}
    here, there = (torch.from_numpy(volume).to(device).requires_grad_() for device in ("cpu", gpu))
    expected = simulate_survey(here, density=volume, device="cpu", **survey)
    expected.abs().sum().backward()
    with using_the_gpu():
        data = simulate_survey(there, density=volume, architecture=architecture, **survey)
        data.abs().sum().backward()
    assert data.device == there.grad.device == gpu
    assert distance(data.detach(), expected.detach().numpy()) < 1e-6
    assert distance(there.grad, here.grad.numpy()) < 1e-6


def dense_ball(has_obstacle=False):
    is_inside = ((np.indices((8, 9, 10)) - 4.2) ** 2).sum(0) < 9
    model = {"speed": 1 + 0.8 * is_inside, "density": 1 + 0.7 * is_inside}
    A = HelmholtzProblem(frequency=0.14, spacing=1, layer_width=3, scheme="seven-point", **model).matrix()
    held = np.zeros((14, 15, 16))
    held[4:6, 9:11, 5:8] = has_obstacle
    return sp.diags_array(1 - held.ravel()) @ A + sp.diags_array(held.ravel())


@pytest.mark.usefixtures("other_defaults")
@pytest.mark.parametrize(
    ("kind", "has_obstacle"), [*((kind, False) for kind in KINDS), (Kind.MATERIALS, True)], ids=str
)
def test_a_volumes_methods_take_the_steps_that_they_take_on_a_cpu(gpu, kind, has_obstacle, rng):
    A = dense_ball(has_obstacle)
    b, rtol = rng.standard_normal((A.shape[0], 2)) + 0j, 1e-7 if IS_REAL else 1e-3
    with only(kind):
        here, there = (NeuralHelmholtzPreconditioner(device=each, rtol=rtol).fit(A) for each in ("cpu", "auto"))
        for trans, matrix in (("N", A), ("H", A.conj().T)):
            with using_the_gpu():
                result = there.solve_with_info(torch.from_numpy(b).to(gpu), trans=trans)
            assert (result.x.device, there._solver.methods.current.device) == (gpu, gpu)
            assert distance(matrix @ result.x.numpy(force=True), b) < rtol
            np.testing.assert_allclose(result.history[:3], here.solve_with_info(b, trans=trans).history[:3], rtol=0.02)


@pytest.mark.usefixtures("other_defaults")
def test_layered_solves_are_fine_tuned_to_the_same_map_as_on_a_cpu(rng):
    A, options = dense_ball(), {"architecture": "layered", "fine_tune_steps": 1}
    b = rng.standard_normal(A.shape[0])
    with only(Kind.MATERIALS):
        with using_the_gpu():
            there = NeuralHelmholtzPreconditioner(**options).fit(A).as_linear_operator()
        here = NeuralHelmholtzPreconditioner(device="cpu", **options).fit(A).as_linear_operator()
    assert distance(there @ b, here @ b) < 0.01


def test_a_volume_moves_to_the_cpu_when_it_does_not_fit(rng):
    A = HelmholtzProblem(np.ones((60,) * 3 if IS_REAL else (8,) * 3), frequency=0.1, spacing=1, layer_width=4).matrix()
    b, earlier = rng.standard_normal(A.shape[0]), NeuralHelmholtzPreconditioner(architecture="layered").fit(A)
    with little_room():
        for precond in (earlier, NeuralHelmholtzPreconditioner(architecture="two-grid").fit(A)):
            assert distance(A @ precond.solve(b), b) < 1e-7
            assert precond._solver.methods.current.device.type == "cpu"


def test_a_survey_is_saved_and_inverted(gpu, tmp_path):
    there = {name: torch.tensor(value, dtype=torch.float64).to(gpu) for name, value in SURVEY.items()}
    with using_the_gpu():
        data = simulate_survey(SPEED, path=tmp_path, **there | {"layer_width": 8})
    assert distance(np.array(data), simulate_survey(SPEED, device="cpu", **SURVEY)) < 1e-6
    fixed, options = np.arange(30)[:, None] + 0 * SPEED < 4, SURVEY | {"max_iter": 2}
    expected = invert_survey(data, 1.02 * SPEED, fixed=fixed, device="cpu", **options)
    with using_the_gpu():
        found = invert_survey(data, 1.02 * SPEED, fixed=torch.from_numpy(fixed).to(gpu), **options)
    assert distance(found - 1.02 * SPEED, expected - 1.02 * SPEED) < 1e-3


@pytest.mark.usefixtures("other_defaults")
@pytest.mark.parametrize("cut", [0, 0.1], ids=["on the grid", "dense"])
def test_scattering(ring, cut):
    media = bumps(ring, 0.5, 0.3, 0.4)
    media[media < cut] = 0
    with using_the_gpu():
        found = simulate_scattering(media, ring)
    assert distance(found, simulate_scattering(media, ring, device="cpu")) < 2e-5


def test_a_batch_stays_within_its_memory(ring, monkeypatch):
    sizes, scatterers = [], simulation.Scatterers
    monkeypatch.setattr(simulation, "Scatterers", lambda media: sizes.append(len(media)) or scatterers(media))
    monkeypatch.setattr(simulation, "_MOST_BYTES_IN_A_BATCH", budget := 2**28 if IS_REAL else 2**25)
    media = bumps(ring, *np.linspace(0.1, 0.5, 64 if IS_REAL else 6))
    simulate_scattering(media[0], ring)
    if IS_REAL:
        torch.cuda.reset_peak_memory_stats()
        budget += torch.cuda.memory_allocated()
    simulate_scattering(media, ring)
    # The factors alone take over 1 kB at each node of the image.
    assert 1 < max(sizes) < min(len(media), budget / (1000 * media[0].size))
    assert not IS_REAL or torch.cuda.max_memory_allocated() < budget


@pytest.mark.usefixtures("other_defaults")
@pytest.mark.filterwarnings("ignore:The result leaves")
def test_waveform_inversion(ring):
    data = simulate_scattering(bumps(ring, 0.3)[0], ring, device="cpu")
    with using_the_gpu():
        found = full_waveform_inversion(data, ring, max_iter=2)
    assert distance(found, full_waveform_inversion(data, ring, max_iter=2, device="cpu")) < 2e-4


@pytest.mark.usefixtures("other_defaults")
@pytest.mark.parametrize("architecture", ["projection", "widebnet"])
def test_an_inverter_trains_there_and_predicts_alike_anywhere(gpu, ring, architecture, tmp_path):
    with using_the_gpu():
        X, y = datasets.make_scattering("squares", 8, acquisition=ring, random_state=0)
    # A batch takes the grid, whose layers reflect a little, for media that alone would take the dense route.
    assert distance(X, datasets.make_scattering("squares", 8, acquisition=ring, random_state=0, device="cpu")[0]) < 1e-3
    X_there, y_there = torch.from_numpy(X).to(gpu), torch.from_numpy(y).to(gpu)
    inverter = WideBandInverter(architecture=architecture, acquisition=ring, width=8, max_epochs=2, random_state=0)
    with using_the_gpu():
        images = inverter.fit(X_there, y_there).predict(X_there)
    inverter.save(tmp_path / "inverter")
    here = WideBandInverter.load(tmp_path / "inverter", device="cpu")
    assert distance(images, here.predict(X)) < 2e-5
    assert distance(pickle.loads(pickle.dumps(inverter)).predict(X), images) < 1e-6
    assert distance(inverter.check(X_there[:2]).misfit, here.check(X[:2]).misfit) < 1e-4
    assert inverter.score(X_there, y_there) == pytest.approx(here.score(X, y), abs=1e-4)


@pytest.mark.usefixtures("other_defaults")
def test_what_runs_on_the_cpu_takes_a_gpus_tensors(gpu, ring):
    medium = bumps(ring, 0.01)[0]
    data, mask = simulate_scattering(medium, ring, device="cpu"), np.eye(8) == 0
    assert (
        distance(filtered_back_projection(torch.from_numpy(data).to(gpu), ring), filtered_back_projection(data, ring))
        < 1e-6
    )
    masked = Acquisition(n_sources=8, n_receivers=8, mask=torch.from_numpy(mask).to(gpu))
    np.testing.assert_array_equal(masked.mask[0], mask)
    speed = torch.from_numpy(SPEED).to(gpu)
    np.testing.assert_array_equal(plot.wave(speed, speed).axes[0].images[0].get_array(), SPEED)


@pytest.mark.usefixtures("other_defaults")
@pytest.mark.parametrize("options", [{}, {"architecture": "mgcnn", "grid_size": 31}], ids=["two-grid", "mgcnn"])
def test_training_the_solver(gpu, options, tmp_path, monkeypatch):
    options = options | {"weights": "shipped", "max_steps": 2, "random_state": 0, "verbose": False}
    with using_the_gpu():
        there = train_solver(
            tmp_path / "there", media=torch.from_numpy(SPEED).to(gpu), checkpoint=tmp_path / "state", **options
        )
    assert there == pytest.approx(train_solver(tmp_path / "here", media=SPEED, device="cpu", **options), abs=0.05)


def test_auto_takes_the_cpu_for_what_does_not_fit(ring, rng):
    A = HelmholtzProblem(np.ones((150, 150)), frequency=0.1, **OPTIONS).matrix()
    b, media = rng.standard_normal((A.shape[0], 4)), bumps(ring, *np.linspace(0.1, 0.5, 8))
    earlier = NeuralHelmholtzPreconditioner(architecture="two-grid").fit(A)
    data = simulate_scattering(media, ring, device="cpu")
    with little_room():
        later = [NeuralHelmholtzPreconditioner(architecture=each).fit(A) for each in ("two-grid", "exact")]
        for precond in (earlier, *later):
            assert distance(A @ precond.solve(b), b) < 1e-7
            assert precond._solver.methods.current.device.type == "cpu"
        np.testing.assert_array_equal(simulate_scattering(media, ring), data)
        options = {"acquisition": ring, "max_epochs": 1, "random_state": 0}
        images = WideBandInverter(**options).fit(data, media).predict(data)
    assert distance(images, WideBandInverter(device="cpu", **options).fit(data, media).predict(data)) < 1e-4
