"""A bandit as a model of MLServer, which checks each tensor against its declared shape."""

from mlserver import MLModel
from mlserver.codecs import NumpyCodec, StringCodec
from mlserver.types import InferenceResponse

from bandit import by_position, choose


class Bandit(MLModel):
    async def predict(self, payload):
        inputs = {tensor.name: tensor for tensor in payload.inputs}
        alphas, betas = (
            NumpyCodec.decode_input(inputs[name])[0].tolist() if name in inputs else []
            for name in ["alpha", "beta"]
        )
        [variant] = StringCodec.decode_input(inputs["policy_variant"])
        action = choose(payload.id, variant, by_position(alphas, betas))
        outputs = [StringCodec.encode_output("action", [action], use_bytes=False)]
        return InferenceResponse(model_name=self.name, outputs=outputs)
