import runpy

if __name__ == "__main__":
    runpy.run_module("sfumato.evaluation.make_judge", run_name="__main__")
