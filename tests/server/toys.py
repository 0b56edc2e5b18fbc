"""Stand-ins for the engine, so that transport tests can hold it still or make it fail.

A toy picture is flat, and its grey level is its tag. The crop that comes back has level 255 - tag.
"""

import hashlib
import io
import threading
import time
from dataclasses import replace

import numpy as np
import PIL.Image

from sfumato.pipeline.engine import EngineInfo
from sfumato.pipeline.errors import InputError
from sfumato.pipeline.options import Mode, Output
from sfumato.pipeline.results import Face, Reason, Result, Status, Visit
from sfumato.v1 import sfumato_pb2 as pb

PATIENCE_S = 60


class ToyEngine:
    """Clear `running` to hold each batch. `faults` maps a tag to what that picture causes.

    A picture whose tag is in `endless` pauses again and again until the tag is taken out.
    """

    def __init__(self, *_, delay_s=0.0, faults=None, max_faces=128, secret=b"", **setup):
        self.secret, self.allow_weak_key = secret, setup.get("allow_weak_key", False)
        self.fingerprint = _digest(secret, max_faces, setup.get("smallest_face"))
        self.info = EngineInfo(
            "toy",
            "7",
            "compact",
            "toy",
            tuple(Mode),
            5,
            max_faces,
            refines=True,
            pseudonym_space="toy space",
            fingerprint=self.fingerprint,
        )
        self.delay_s = delay_s
        self.faults = faults or {}
        self.running = threading.Event()
        self.running.set()
        self.endless = set()
        self.abandoned = []
        self.batches = []
        self.finished = []
        self.last_job = None
        self.threads = set()
        self.on_batch = lambda: None

    @property
    def tags(self):
        return [tag for batch in self.batches for tag in batch]

    def warm_up(self):
        self.threads.add(threading.get_ident())

    def close(self):
        self.threads.add(threading.get_ident())

    def process(self, jobs, pause=None):
        self.threads.add(threading.get_ident())
        self.last_job = jobs[-1]
        self.batches.append(tags := [int(job.image[0, 0, 0]) for job in jobs])
        self.on_batch()
        assert self.running.wait(PATIENCE_S)
        time.sleep(self.delay_s)
        try:
            while self.endless.intersection(tags):
                time.sleep(0.005)
                pause()
        except BaseException:
            self.abandoned.append(tags)
            raise
        return [self._in_gallery(job, tag) for job, tag in zip(jobs, tags, strict=True)]

    def process_all(self, jobs):
        return (self.process([job])[0] for job in jobs)

    def check(self, options):
        if options.gallery_id not in ("", own := self._gallery(options)):
            raise InputError(f"these faces would be of gallery {own}")

    def gallery_id(self, options):
        self.check(options)
        return self._gallery(options)

    def _gallery(self, options):
        key = options.key.encode() if isinstance(options.key, str) else options.key
        keyed = options.mode is Mode.PSEUDONYM
        return f"pseudonym-{_digest(self.secret, key)[:16]}" if keyed else "identity"

    def finish(self, stream, most=None, options=None):
        self.threads.add(threading.get_ident())
        visits = () if stream in self.finished else (visit(2, None),)
        if visits and options is not None:
            visits = (replace(visits[0], gallery_id=self._gallery(options)),)
        self.finished.append(stream)
        return visits

    def _in_gallery(self, job, tag):
        try:
            gallery_id = self.gallery_id(job.options)
        except InputError as error:
            return error
        if not isinstance(result := self._answer(job, tag), Result):
            return result
        visits = tuple(replace(each, gallery_id=gallery_id) for each in result.visits)
        return replace(result, visits=visits, gallery_id=gallery_id)

    def _answer(self, job, tag):
        fault = self.faults.get(tag)
        if isinstance(fault, ValueError):
            return fault
        if isinstance(fault, Exception):
            raise fault
        if isinstance(fault, Reason):
            return Result(
                faces=(Face(box=(1, 2, 3, 4), status=Status.MASKED, track=1, reason=fault),)
            )
        whole = job.options.output is Output.FRAME
        crop = None if whole else np.full((256, 256, 3), 255 - tag, np.uint8)
        face = Face(
            box=(1, 2, 3, 4),
            status=Status.PROTECTED,
            track=1,
            score=0.5,
            quality=0.75,
            crop=crop,
            member_crops=(crop,) * 5 if job.options.all_members else (),
        )
        return Result(
            faces=(face,),
            frame=255 - job.image if whole else None,
            timings_ms={"toy": 1},
            visits=(visit(1, picture(tag)),) if job.options.visits and tag == 9 else (),
        )


def _digest(*parts):
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def visit(track, crop):
    times = {"first_seen_s": 1_767_605_401.200001, "last_seen_s": 1_767_605_406.9}
    return Visit(track=track, **times, frames=171, quality=0.5, final=True, crop=crop)


def picture(tag, height=8, width=8):
    return np.full((height, width, 3), tag, np.uint8)


def file_of(pixels, format="PNG", **options):
    file = io.BytesIO()
    PIL.Image.fromarray(pixels).save(file, format, **options)
    return file.getvalue()


def raw(pixels, **fields):
    height, width = pixels.shape[:2]
    return pb.Image(raw=pb.RawImage(width=width, height=height, pixels=pixels.tobytes(), **fields))


def frame(tag, **fields):
    return pb.ProtectStreamRequest(**{"image": raw(picture(tag)), "frame_id": tag, **fields})


def tag_of(result):
    """The tag behind a client's result or a stub's."""
    crop = result.faces[0].crop
    data = crop.encoded if isinstance(crop, pb.Image) else crop.data
    return 255 - PIL.Image.open(io.BytesIO(data)).getpixel((0, 0))[0]


def eventually(condition, patience_s=PATIENCE_S):
    """Waits for something that must happen, however slow the machine is."""
    give_up_at = time.monotonic() + patience_s
    while not (value := condition()):
        assert time.monotonic() < give_up_at, "it never happened"
        time.sleep(0.01)
    return value
