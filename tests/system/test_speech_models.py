"""Real speech models on real audio. They are downloaded from Hugging Face on first use."""

import json
import os
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
import transformers
from scipy.signal import resample_poly

import shoal
from shoal import InputError
from shoal.pipeline.io.tables import read_table
from shoal.pipeline.plan.fuse import fuse
from shoal.pipeline.plan.nodes import in_order
from shoal.tasks import decoding
from shoal.tasks.decoding.speech import pretrained
from shoal.tasks.decoding.speech.audio import Recording
from tests.promises.checkpoints import skip_unless_it_can_resume, unpack_to_read

WAV2VEC2, WHISPER = "facebook/wav2vec2-base-960h", "openai/whisper-tiny"
RATE = 16_000


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    """As in a worker. More would spin, waiting for the cores that other tests are using."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="module")
def speech(data):
    return data / "speech"


@pytest.fixture(scope="module")
def corpus(speech):
    return decoding.read_corpus(speech / "LibriSpeech", sort="shortest")


def test_wav2vec2_through_the_command(cli, speech, corpus, tmp_path):
    result = cli(
        *["decode", speech / "LibriSpeech", "--model", WAV2VEC2, "--workers", 1, "--json"],
        *["--lm", speech / "novels-3gram.arpa.gz", "--out", tmp_path / "hyp.tsv"],
        *["--beams", "--words", tmp_path / "words.tsv"],
    )
    assert result.exit_code == 0, result.stderr
    summary = json.loads(result.stdout)
    assert summary["utterances"] == 10 and summary["wer"] < 0.05
    best, words = read_table(tmp_path / "hyp.tsv"), read_table(tmp_path / "words.tsv")
    assert dict(zip(best["idx"], best["truth"], strict=True)) == corpus.truths
    assert len(read_table(tmp_path / "hyp-beams.tsv")) > len(best)

    # The stored emissions came from the same model, run elsewhere at a lower precision.
    with np.load(speech / "emissions-clean.npz") as archive:
        stored = {name: archive[name] for name in best["idx"]}
    options = {"lm": speech / "novels-3gram.arpa.gz", "word_times": True, "frame_rate": 50}
    expected = decoding.ctc(stored, speech / "vocab.json", **options).compute(scheduler="sync")
    assert decoding.word_error_rate(expected, list(best["hyp"])) < 0.02
    starts = words.groupby("idx", sort=False)["start"].first().astype(float)
    assert list(starts) == pytest.approx([each.words[0].start for each in expected], abs=0.021)


def test_other_rates_stereo_silence_and_audio_longer_than_a_window(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(pretrained, "_WINDOW_SECONDS", 3)
    monkeypatch.setattr(pretrained, "_CONTEXT_SECONDS", 1)
    spoken = [corpus[3], corpus[4], corpus[5]]
    parts = [soundfile.read(sample.path)[0] for sample in spoken]
    joined = resample_poly(np.concatenate(parts), 441, 160)
    soundfile.write(tmp_path / "long.wav", np.column_stack([0 * joined, joined]), 44_100)
    soundfile.write(tmp_path / "click.wav", np.zeros(40), RATE)
    soundfile.write(tmp_path / "empty.wav", np.zeros(0), RATE)
    job = decoding.transcribe(tmp_path, WAV2VEC2, word_times=True)
    click, empty, long = job.compute(scheduler="sync")
    assert (click.text, empty.text) == ("", "")
    assert decoding.word_error_rate(" ".join(sample.text for sample in spoken), long) < 0.15

    (last,) = decoding.transcribe([spoken[2].path], WAV2VEC2, word_times=True).compute(
        scheduler="sync"
    )
    offset = (len(parts[0]) + len(parts[1])) / RATE
    assert long.words[-1].start == pytest.approx(offset + last.words[-1].start, abs=0.05)


def test_tensors_and_a_processor_as_transformers_gives_them(speech):
    processor = transformers.AutoProcessor.from_pretrained(WAV2VEC2)
    with np.load(speech / "emissions-noisy.npz") as archive:
        tensors = [torch.from_numpy(archive[name]).float() for name in archive.files[:8]]
    batch = torch.nn.utils.rnn.pad_sequence(tensors, batch_first=True, padding_value=9.0)
    lengths = torch.tensor([len(tensor) for tensor in tensors])
    job = decoding.ctc(batch.requires_grad_(), processor, lengths=lengths, beam_width=1)
    expected = [processor.decode(tensor.argmax(-1)).split() for tensor in tensors]
    assert [each.text.split() for each in job.compute(scheduler="sync")] == expected


def test_whisper_through_the_attention_search_beside_its_own_generate(corpus):
    chosen = corpus[::4]
    processor = transformers.AutoProcessor.from_pretrained(WHISPER)
    network = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(WHISPER)
    audio = [soundfile.read(sample.path)[0] for sample in chosen]
    features = processor(audio, sampling_rate=RATE, return_tensors="pt").input_features
    with torch.inference_mode():
        heard = network.get_encoder()(features).last_hidden_state

    def generate(beams):
        memory = transformers.modeling_outputs.BaseModelOutput(last_hidden_state=heard.clone())
        tokens = network.generate(encoder_outputs=memory, num_beams=beams, language="en")
        return [text.strip() for text in processor.batch_decode(tokens, skip_special_tokens=True)]

    greedy = decoding.transcribe(chosen, WHISPER, beam_width=1).compute(scheduler="sync")
    assert [each.text for each in greedy] == generate(1)
    job = decoding.transcribe(chosen, WHISPER, beam_width=3, n_best=3, language="en")
    beam = job.compute(scheduler="sync")
    assert decoding.word_error_rate(generate(3), beam, ignore_punctuation=True) == 0
    assert decoding.word_error_rate(chosen, beam, ignore_punctuation=True) < 0.25
    assert all(len(each.beams) == 3 for each in beam)


def test_bad_audio_and_bad_models_are_refused_before_the_work(corpus, tmp_path):
    good = [corpus[0].path]
    soundfile.write(tmp_path / "long.wav", np.zeros(31 * RATE), RATE)
    shutil.copy(__file__, tmp_path / "text.flac")
    transformers.BertConfig().save_pretrained(tmp_path / "bert")
    for audio, model, options, message in [
        ([tmp_path / "text.flac"], WAV2VEC2, {}, r"text\.flac as audio"),
        ([tmp_path / "absent.wav"], WAV2VEC2, {}, r"absent\.wav"),
        (good, tmp_path, {}, "Cannot load the model"),
        (good, tmp_path / "bert", {}, "no CTC head"),
        (good, WAV2VEC2, {"language": "en"}, "takes no option language"),
        ([tmp_path / "long.wav"], WHISPER, {}, "lasts 31.0 s"),
        (good, WAV2VEC2, {"device": "gpu"}, "device must be"),
        (good, WHISPER, {"alpha": 1}, "takes no option alpha"),
        (good, WHISPER, {"language": "English"}, "language must be one of"),
    ]:
        with pytest.raises(InputError, match=message):
            decoding.transcribe(audio, model, **options)


@pytest.mark.filterwarnings("ignore:A worker has a GPU")
def test_with_a_gpu_only_the_network_takes_it_and_a_checkpoint_keeps_its_logits(
    corpus, tmp_path, monkeypatch
):
    """PyTorch cannot use the stand-in, so the network falls back to the processor."""
    chosen, options = corpus[:2], {"word_times": True, "n_best": 3}
    on_cpu = decoding.transcribe(chosen, WAV2VEC2, **options)
    expected = on_cpu.compute(scheduler="sync", checkpoint=tmp_path / "cpu")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "a")
    with shoal.connect("processes", gpus=1):
        job = decoding.transcribe(chosen, WAV2VEC2, **options)
        greedy = decoding.transcribe(chosen, WAV2VEC2, beam_width=1)
        assert demands_of(job) == {"read_audio": 0, "network": 1, "transcribe": 0}
        assert demands_of(decoding.transcribe(chosen, WAV2VEC2, device="cpu")) == {
            "transcribe": None
        }
    with shoal.connect("sync"):  # Child processes would each take seconds to load PyTorch.
        with pytest.raises(shoal.CheckpointError, match="Cannot resume 'transcribe'"):
            job.compute(checkpoint=tmp_path / "cpu")

        table = decoding.rows(job, truths=corpus).to_parquet(tmp_path / "hyp")
        found, url = shoal.compute(job, table, checkpoint=tmp_path / "gpu")
        assert found == expected
        assert list(pd.read_parquet(url)["hyp"]) == [each.text for each in expected]

        run = greedy.submit(checkpoint=tmp_path / "gpu", stale="redo")
        assert decoding.word_error_rate(expected, run.result()) < 0.1
        assert run.progress.resumed == len(chosen)


def test_whisper_with_a_gpu_and_a_gpu_that_is_missing_or_unusable(corpus, monkeypatch):
    chosen, options = corpus[:1], {"beam_width": 2, "language": "en"}
    expected = decoding.transcribe(chosen, WHISPER, **options).compute(scheduler="sync")
    required = decoding.transcribe(chosen, WHISPER, device="cuda", **options)
    assert demands_of(required) == {"read_audio": 0, "decode_attention": 1}
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(InputError, match="no worker has a GPU"):
        required.compute(scheduler="sync")

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "a")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises((InputError, shoal.ItemError), match="PyTorch cannot use it"):
        required.compute(scheduler="sync")
    with shoal.connect("processes", gpus=1):
        job = decoding.transcribe(chosen, WHISPER, **options)
    with pytest.warns(UserWarning, match="PyTorch cannot use it"):
        assert job.compute(scheduler="sync") == expected


def demands_of(job):
    stages = in_order(fuse(job._node))
    return {stage.name: stage.demand.gpus for stage in stages}


@pytest.mark.parametrize("model", [WAV2VEC2, WHISPER])
def test_a_checkpoint_of_the_first_release_resumes(model, tmp_path, monkeypatch):
    """It is of a tenth of a second of silence. A relative path keeps the item the same anywhere."""
    skip_unless_it_can_resume(unpack_to_read("transcribe", tmp_path))
    monkeypatch.chdir(tmp_path)
    soundfile.write("silence.wav", np.zeros(1600), RATE)
    os.utime("silence.wav", (0, 0))
    module = sys.modules[decoding.transcribe.__module__]
    monkeypatch.setattr(module, "locate", lambda name, path: Recording(name, path, 0.1, 0))
    job = decoding.transcribe(["silence.wav"], model, beam_width=2)
    run = job.submit(scheduler="sync", checkpoint=model.partition("/")[0])
    assert len(run.result()) == run.progress.resumed == 1
