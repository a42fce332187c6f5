"""In eager mode, vLLM's CPU worker leaves out the run that makes a pipeline stage's buffers."""

from vllm.v1.worker.cpu_worker import CPUWorker


class Worker(CPUWorker):
    def compile_or_warm_up_model(self):
        runner = self.model_runner
        runner.intermediate_tensors = runner.model.make_empty_intermediate_tensors(
            runner.max_num_tokens, runner.model_config.dtype, runner.device
        )
        return super().compile_or_warm_up_model()
