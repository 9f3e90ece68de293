import os

import pytest
from distributed import Client, LocalCluster, get_worker
from support.models import load, noise

import surgery

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def client():
    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def relu(fashion):
    return fashion.find("HardSwish").replace("Relu")


def test_a_cluster_gives_the_answer_of_one_process(relu, client):
    def on_a_worker(before, after):
        return get_worker() is not None

    there, here = relu.drift(executor=client), relu.drift()
    assert (there.to_json(), there.flipped) == (here.to_json(), here.flipped)
    assert relu.drift(executor=client, metrics={"remote": on_a_worker}).metrics == {"remote": 1}
    left = client.run(
        lambda dask_worker: [name for name in dask_worker.plugins if "surgery" in name]
    )
    assert list(left.values()) == [[], []]


def test_a_sweep_gives_the_same_ranking(fashion, client):
    sites, samples = fashion.find("HardSwish"), fashion.samples[:40]
    there = sites.sensitivity("Relu", samples, executor=client)
    assert there.rows == sites.sensitivity("Relu", samples).rows


def test_the_models_reach_each_worker_once(relu, client, tmp_path):
    log = tmp_path / "log"

    def arrive():
        with log.open("a") as stream:
            print(os.getpid(), file=stream)
        return lambda before, after: 0

    class Stowaway:
        def __reduce__(self):
            return arrive, ()

    relu.drift(executor=client, metrics={"travels with the models": Stowaway()})
    assert sorted(map(int, log.read_text().split())) == sorted(client.run(os.getpid).values())


def test_a_worker_may_die(relu, client, tmp_path):
    def die_once(before, after):
        try:
            (tmp_path / "died").touch(exist_ok=False)
        except FileExistsError:
            return 0
        os._exit(1)

    drift = relu.drift(executor=client, metrics={"zero": die_once})
    assert (tmp_path / "died").exists()
    assert drift.to_json() == relu.drift(metrics={"zero": die_once}).to_json()


def test_what_cannot_run_there_is_inconclusive(awkward, client):
    drift = surgery.load(awkward["custom_domain"]).drift(executor=client)
    assert (drift.verdict, "Warp" in drift.cause) == ("inconclusive", True)


def test_what_cannot_be_spread_is_refused(relu, client):
    with pytest.raises(surgery.SurgeryError, match="Client, not a int"):
        relu.drift(executor=4)
    model = load("g (float[1,4] x, float[1,4] h) => (float[1,4] y) { y = Add(x, h) }")
    with pytest.raises(surgery.SampleError, match="run in order"):
        model.drift(surgery.Samples(noise(3, 4), state={"h": "y"}), executor=client)
