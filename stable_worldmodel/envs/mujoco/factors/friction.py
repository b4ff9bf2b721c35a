"""Friction factors. MuJoCo gives a contact the larger friction of its two geoms, which would mask most changes."""

import mujoco
import numpy as np
from mujoco import mjtDisableBit

from stable_worldmodel._internal.quiet import quiet
from stable_worldmodel.envs.mujoco.factors.space import MADE_UP, Effect, Fields

_MIXED = ("condim", "priority", "friction", "solref", "solimp")


def partners_of(model: mujoco.MjModel, geom: int) -> np.ndarray:
    """The geoms with which `geom` can make a contact that has friction, going by their collision types."""
    if model.opt.disableflags & (mjtDisableBit.mjDSBL_CONTACT | mjtDisableBit.mjDSBL_CONSTRAINT):
        return np.zeros(0, int)
    kinds = model.geom_contype
    affinities = model.geom_conaffinity
    welds = model.body_weldid[model.geom_bodyid]
    collide = ((kinds[geom] & affinities) | (affinities[geom] & kinds)) > 0
    rough = np.maximum(model.geom_condim, model.geom_condim[geom]) > 1
    return np.flatnonzero(collide & rough & (welds != welds[geom]))


def unfiltered_partners(model: mujoco.MjModel, geom: int) -> np.ndarray:
    """`partners_of`, less those that are excluded or on the parent or child body."""
    partners = partners_of(model, geom)
    body = model.geom_bodyid[geom]
    others = model.geom_bodyid[partners]
    signatures = (np.minimum(body, others) << 16) + np.maximum(body, others)
    filtered = np.isin(signatures, model.exclude_signature)
    if not model.opt.disableflags & mjtDisableBit.mjDSBL_FILTERPARENT:
        welds = model.body_weldid
        parents = welds[model.body_parentid[welds]]
        related = (parents[body] == welds[others]) | (parents[others] == welds[body])
        filtered |= related & (welds[body] > 0) & (welds[others] > 0)
    return partners[~filtered]


def pairs_of(model: mujoco.MjModel, geom: int) -> np.ndarray:
    """The explicit contact pairs of a geom, which have frictions of their own."""
    return np.flatnonzero((model.pair_geom1 == geom) | (model.pair_geom2 == geom))


def _paired_with(model: mujoco.MjModel, geom: int) -> np.ndarray:
    pairs = pairs_of(model, geom)
    return np.concatenate([model.pair_geom1[pairs], model.pair_geom2[pairs]])


def friction_effect(model: mujoco.MjModel, geoms: np.ndarray) -> Effect:
    """Scales every contact of `geoms`. The factor is the first one's friction."""
    nominal = model.geom_friction[geoms[0], 0]
    effects = [(_scale_contacts(model, geom), model.geom_friction[geom, 0] / nominal) for geom in geoms]

    def apply(fields: Fields, rows: np.ndarray, values: np.ndarray) -> None:
        for effect, ratio in effects:
            effect(fields, rows, values * ratio)

    return apply


def _scale_contacts(model: mujoco.MjModel, geom: int) -> Effect:
    """Partners without an explicit pair follow just far enough that each contact scales with the factor."""
    pairs = pairs_of(model, geom)
    partners = np.setdiff1d(partners_of(model, geom), _paired_with(model, geom))
    own = model.geom_friction[geom, 0]
    theirs = model.geom_friction[partners, 0]
    they_decide = (theirs > own) | (model.geom_priority[partners] > model.geom_priority[geom])

    def apply(fields: Fields, rows: np.ndarray, values: np.ndarray) -> None:
        ratios = (values / own)[:, None]
        if len(pairs):
            fields["pair_friction"][rows[:, None], pairs, :2] *= ratios[..., None]
        sliding = fields["geom_friction"][..., 0]
        followed = np.where(they_decide, theirs * ratios, np.minimum(theirs, values[:, None]))
        now = sliding[np.ix_(rows, partners)]
        sliding[np.ix_(rows, partners)] = np.where(now == theirs, followed, now)
        sliding[rows, geom] = values

    return apply


def pair_with_floor(spec: mujoco.MjSpec, model: mujoco.MjModel, floor: np.ndarray) -> mujoco.MjModel:
    """Make each of the floor's contacts an explicit pair that behaves as before, and compile again.

    The floor's friction can then change without the friction of a box on a table changing too.
    """
    geoms = {geom.id: geom for geom in spec.geoms}
    moving = model.body_treeid[model.geom_bodyid] >= 0
    for ground in floor:
        for partner in np.setdiff1d(unfiltered_partners(model, ground), _paired_with(model, ground)):
            both = [ground, partner]
            if not moving[partner] or model.geom_adhesion[both].any():
                continue
            for geom in both:
                geoms[geom].name = geoms[geom].name or f"{MADE_UP}{geom}"
            spec.add_pair(
                geomname1=geoms[ground].name,
                geomname2=geoms[partner].name,
                margin=model.geom_margin[both].sum(),
                gap=model.geom_gap[both].sum(),
                **_contact_between(model, both),
            )
    if len(spec.pairs) == model.npair:
        return model
    with quiet():
        return spec.compile()


def _contact_between(model: mujoco.MjModel, geoms: list[int]) -> dict[str, list[float] | int]:
    """How MuJoCo mixes two geoms' contact parameters, read from two balls that have them and overlap."""
    spec = mujoco.MjSpec()
    spec.option.fricmix = model.opt.fricmix
    spec.option.solmix = model.opt.solmix
    for geom in geoms:
        ball = spec.worldbody.add_body()
        ball.add_freejoint()
        ball.add_geom(size=(1, 0, 0), **{name: getattr(model, f"geom_{name}")[geom] for name in _MIXED})
    balls = spec.compile()
    data = mujoco.MjData(balls)
    mujoco.mj_fwdPosition(balls, data)
    contact = data.contact[0]
    return {"condim": contact.dim} | {
        name: getattr(contact, name).tolist() for name in ("friction", "solref", "solimp")
    }
