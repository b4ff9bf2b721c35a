"""The default model: keypoints, dynamics on them, and a policy that proposes plans.

1. An encoder learns, from restyled frames, where the scene's rigid things are and how they are turned. The renderer
   teaches it that where there is one. A free code holds whatever else tells the actions between two frames.
2. The dynamics are learned on its latents, cached.
3. So is a policy towards goals that lie far ahead.

Vector observations join the latent standardized, and without an image they are all of it.
"""

from collections.abc import Callable
from dataclasses import replace
from types import MappingProxyType
from typing import Annotated, Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stable_worldmodel._internal import records
from stable_worldmodel._internal.settings import Count, between, typed
from stable_worldmodel.models.arguments import Depth, Frames, Width
from stable_worldmodel.models.goal_distance import GoalDistance
from stable_worldmodel.models.heads import REACH, ObjectProposal
from stable_worldmodel.models.keypoint_camera import KeypointCamera, Reading
from stable_worldmodel.models.landmarks import Landmarks, find_landmarks
from stable_worldmodel.models.nn.dense import GatedMLP
from stable_worldmodel.models.spec import Spec, segment_keys
from stable_worldmodel.models.stage import Batch, Losses, Stage
from stable_worldmodel.models.stepping import VECTOR_SCALE, SteppingModel

StepsOrNone = Annotated[int, between(0)]

_CODE_WITHOUT_SEGMENTS = 32
_CODE_BESIDE_SEGMENTS = 8
_LEAST_CHANGE_SHARE = 0.15
_NEAR_GOAL_SHARE = 0.15


def _code_size(asked: int | None, landmarks: Landmarks, spec: Spec) -> int:
    if not landmarks.pieces:
        return asked or _CODE_WITHOUT_SEGMENTS
    if asked is not None:
        return asked
    return 0 if spec.has_goal and not landmarks.may_hide else _CODE_BESIDE_SEGMENTS


class KeypointModel(SteppingModel):
    """A latent is each camera's poses, each camera's code, the vectors, and each camera's layout.

    Args:
        encoder_steps: training steps of the image encoders.
        dynamics_steps: training steps of the dynamics.
        policy_steps: training steps of the policy; 0 for a model without one.
        pushing_steps: training steps of the proposals that move objects, in a scene that has any; 0 for none.
        encoder_width: channels of an encoder.
        width: hidden size of the dynamics and of the policy.
        depth: their blocks.
        unroll: steps over which predictions are fed back in training.
        history: the frames from which the dynamics tell velocities and physics; by default 2, or 1 without an image.
        code_size: the free numbers of each camera; by default none where its segments say all that a goal is about.
            Without any, the renderer's own measures are cached, which is quicker and exact.
        reach: how many env steps ahead the policy's goals lie at most.
        policy_sees_motion: whether the policy is given the latent's last changes. It needs them where things coast.
            Elsewhere they teach it to repeat its last action.
        landmarks: for each image, what `find_landmarks` has found in the data.
    """

    default_heads = ("proposal", "decoder")
    learns_scenery = True
    proposes_from_state = True
    plan = MappingProxyType({"num_samples": 64, "n_steps": 4, "topk": 8, "var_scale": 0.5})

    @typed
    def __init__(
        self,
        spec: Spec,
        encoder_steps: Count = 3000,
        dynamics_steps: Count = 3000,
        policy_steps: StepsOrNone = 1500,
        pushing_steps: StepsOrNone = 1500,
        encoder_width: Width = 32,
        width: Width = 192,
        depth: Depth = 3,
        unroll: Depth = 2,
        history: Frames | None = None,
        code_size: Annotated[int, between(0, 1024)] | None = None,
        reach: Count = 50,
        policy_sees_motion: bool = True,
        landmarks: list[dict[str, Any]] | None = None,
    ) -> None:
        super().__init__(spec)
        self.encoder_steps = encoder_steps
        self.dynamics_steps = dynamics_steps
        self.policy_steps = policy_steps
        self.pushing_steps = pushing_steps
        self.reach = reach
        self.policy_sees_motion = policy_sees_motion

        cameras = []
        for (key, shape), stored in zip(spec.images.items(), landmarks or [{}] * len(spec.images), strict=True):
            found = records.from_json(Landmarks, stored)
            cameras.append(KeypointCamera(key, shape, found, _code_size(code_size, found, spec), encoder_width))
        self.cameras: Any = nn.ModuleList(cameras)
        self.has_code = any(camera.code_size for camera in cameras)
        self.has_segments = any(camera.pieces for camera in cameras)
        self.caches_segments = self.has_segments and not self.has_code

        self.add_dynamics(
            moving_size=sum(camera.pose_size + camera.code_size for camera in cameras) + spec.vector_size,
            fixed_size=sum(camera.landmarks.layout_size for camera in cameras),
            history=history or (2 if spec.images else 1),
            width=width,
            depth=depth,
            unroll=unroll,
        )
        code_sizes = [camera.code_size for camera in cameras]
        self.goal_distance = GoalDistance([camera.landmarks for camera in cameras], code_sizes, spec.vector_size)
        if self.has_code:
            self.inverse = GatedMLP(3 * self.moving_size, spec.block_size, width=128, depth=2)
        can_propose = spec.has_goal and not spec.discrete
        self.policy = None
        if can_propose and policy_steps:
            motion_size = policy_sees_motion * (self.history - 1) * self.moving_size
            inputs = 2 * self.latent_size + self.moving_size + motion_size
            self.policy = GatedMLP(inputs, REACH * spec.block_size, width, depth)
        self.pushing = None
        if can_propose and pushing_steps and self.goal_distance.has_objects:
            layouts = (0, self.latent_size - self.moving_size)
            is_object = F.pad(self.goal_distance.is_object, layouts)
            self.pushing = ObjectProposal(self, is_object, is_object & F.pad(self.goal_distance.is_centre, layouts))

    @classmethod
    def arguments_from_data(cls, spec: Spec, sample: Callable[..., Batch]) -> dict[str, Any]:
        clips = sample(frames=2, segments=True) if spec.images else {}
        landmarks = []
        for key, shape in spec.images.items():
            names = segment_keys(key)
            found = Landmarks()
            if names.geometry in clips:
                found = find_landmarks(clips[names.geometry], clips[names.cover], clips[names.is_agent][0, 0], shape)
            landmarks.append(records.to_json(found if found.pieces else Landmarks()))
        try:
            sample(frames=REACH + 1, count=1)
        except ValueError:  # the episodes are too short to learn plans from
            return {"landmarks": landmarks, "policy_steps": 0, "pushing_steps": 0}
        return {"landmarks": landmarks}

    # Latents

    def _joined(self, poses: list[Tensor], codes: list[Tensor], layouts: list[Tensor], observation: Batch) -> Tensor:
        return torch.cat([*poses, *codes, *self.scaled_vectors(observation), *layouts], -1)

    def _latents(self, readings: list[Reading], observation: Batch) -> Tensor:
        poses = [reading.poses for reading in readings]
        codes = [reading.code for reading in readings]
        return self._joined(poses, codes, [reading.layout for reading in readings], observation)

    def encode(self, observation: Batch) -> Tensor:
        return self._latents([camera(observation) for camera in self.cameras], observation)

    def cache(self, observation: Batch) -> Tensor:
        if self.caches_segments:
            poses, layouts = zip(*(camera.measured(observation) for camera in self.cameras), strict=True)
            return self._joined(list(poses), [], list(layouts), observation)
        return self.encode(observation)

    def distance(self, latent: Tensor, goal: Tensor) -> Tensor:
        return self.goal_distance(latent[..., : self.moving_size], goal[..., : self.moving_size])

    # Proposals

    def _plans(self, state: Tensor, goal: Tensor) -> Tensor:
        """Standardized action blocks, (batch, blocks, block size)."""
        assert self.policy is not None
        latent, changes, _ = self.split(state)
        here = self.whiten(latent)
        way = self.whiten(goal) - here
        # Near a goal, the direction matters more than the distance.
        inputs = [here, way, torch.tanh(8 * (goal - latent)[:, : self.moving_size])]
        if self.policy_sees_motion:
            inputs.append(self.changes(changes).flatten(1))
        return self.policy(*inputs).unflatten(1, (REACH, -1))

    @property
    def proposes(self) -> bool:
        return self.policy is not None or self.pushing is not None or "proposal" in self.heads

    def propose(self, state: Tensor, goal: Tensor) -> Tensor | None:
        """The policy's plan comes first."""
        latent = state[:, : self.latent_size]
        plans = []
        if self.policy is not None:
            blocks = self.action_normalizer.inverse(self._plans(state, goal))
            plans.append(blocks.view(len(state), 1, -1, self.spec.action_size))
        if "proposal" in self.heads:
            plans.append(self.heads["proposal"](latent, goal))
        if self.pushing is not None:
            plans.append(self.pushing(latent, goal))
        return torch.cat(plans, 1) if plans else None

    # Training

    def _action_errors(self, guesses: Tensor, actions: Tensor) -> Tensor:
        """Of standardized guesses. The median of continuous actions is sharper than their mean."""
        wanted = self.action_normalizer(actions).expand_as(guesses)
        return F.smooth_l1_loss(guesses, wanted, beta=1.0 if self.spec.discrete else 0.1, reduction="none").mean(-1)

    def encoder_loss(self, batch: Batch) -> Losses:
        readings = [camera(batch) for camera in self.cameras]
        losses: Losses = {}
        for camera, reading in zip(self.cameras, readings, strict=True):
            for name, term in camera.losses(reading, batch).items():
                losses[name] = losses.get(name, 0) + term
        if self.has_code:
            latents = self._latents(readings, batch)[:, : self.moving_size] / VECTOR_SCALE
            here, there = latents.unflatten(0, (len(batch["action"]), -1)).tensor_split([1], dim=1)
            guesses = self.inverse(here.expand_as(there), there, 2 * (there - here))
            losses["action"] = self._action_errors(guesses, batch["action"][:, :1]).mean()
        return losses

    def policy_loss(self, batch: Batch) -> Losses:
        latents = self.as_encoded(batch["latent"])
        past = self.history - 1
        state = self.begin(latents[:, : self.history], batch["action"][:, :past])
        errors = self._action_errors(self._plans(state, latents[:, -1]), batch["action"][:, past:])
        blocks = torch.arange(REACH, device=errors.device)
        precedes_goal = self.spec.frameskip * blocks < batch["goal_steps"][:, None]
        return {"action": (errors * precedes_goal * 0.4**blocks).sum(1).mean()}

    def _prepare_cameras(self, batch: Batch) -> None:
        for camera in self.cameras:
            camera.prepare(batch)

    def fit_scales(self, batch: Batch) -> None:
        super().fit_scales(batch)
        # A piece's size changes only by the noise of its measure, which must not count as much as its motion.
        of_images = self.changes.std[: self.moving_size - self.spec.vector_size]
        if len(of_images):
            deviations = batch["latent"][..., : len(of_images)].diff(dim=1).flatten(0, 1).std(0, correction=0)
            of_images.copy_(deviations.clamp(min=max(_LEAST_CHANGE_SHARE * float(deviations.max()), 1e-3)))

    def stages(self) -> list[Stage]:
        # Cached latents keep one appearance for an episode, so their errors are as steady as those of a test.
        dynamics = self.dynamics_stage(self.dynamics_steps)
        stages = [replace(dynamics, restyle_per="clip", orthogonal=self.dynamics.hidden_weights())]
        if self.spec.images:
            stages.insert(0, self._encoder_stage())
        if self.policy is not None:
            stages.append(self._policy_stage(self.policy))
        if self.pushing is not None:
            pushing = self.pushing.stage(self)
            stages.append(replace(pushing, name="pushing", steps=self.pushing_steps, restyle_per="clip"))
        return stages

    def _encoder_stage(self) -> Stage:
        stage = Stage(
            "encoder",
            self.encoder_loss,
            trained=[self.cameras],
            steps=self.encoder_steps,
            frames=1,
            batch_size=64,
            learning_rate=6e-3,
            canonical=not all(camera.pieces for camera in self.cameras),
            segments=self.has_segments,
            prepare=self._prepare_cameras,
            orthogonal=[weights for camera in self.cameras for weights in camera.network.hidden_weights()],
        )
        if not self.has_code:
            return replace(stage, near_goal=_NEAR_GOAL_SHARE)
        # The code learns to tell a frame's action from the next frame, and from a later one.
        return replace(stage, trained=[self.cameras, self.inverse], frames=2, goal_reach=self.reach, batch_size=24)

    def _policy_stage(self, policy: GatedMLP) -> Stage:
        return Stage(
            "policy",
            self.policy_loss,
            trained=[policy],
            steps=self.policy_steps,
            frames=self.history + REACH,
            padding=self.history - 1,
            batch_size=1024,
            learning_rate=3e-3,
            cached=True,
            restyle_per="clip",
            goal_reach=self.reach,
            orthogonal=policy.hidden_weights(),
        )
