"""A bandit as a model of MLServer, which checks each tensor against its declared shape."""

from mlserver import MLModel
from mlserver.codecs import NumpyCodec, StringCodec
from mlserver.types import InferenceResponse

from bandit import by_position, choose


class Bandit(MLModel):
    async def predict(self, payload):
        inputs = {tensor.name: tensor for tensor in payload.inputs}
        variants = StringCodec.decode_input(inputs["policy_variant"])
        alphas, betas = (
            NumpyCodec.decode_input(inputs[name]).tolist()
            if name in inputs
            else [[]] * len(variants)
            for name in ["alpha", "beta"]
        )
        rows = zip(variants, alphas, betas, strict=True)
        actions = [choose(payload.id, variant, by_position(*state)) for variant, *state in rows]
        outputs = [StringCodec.encode_output("action", actions, use_bytes=False)]
        return InferenceResponse(model_name=self.name, outputs=outputs)
