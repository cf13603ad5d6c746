import nanochain as nc

COMPANIES = {"Acme": ("millions", 111, 40), "Borealis": ("thousands", 222, 75), "Corvid": ("billions", 333, 900)}


def report(source, company):
    unit, income, staff = COMPANIES[company]
    talk = f"{company} expects that the taxes on its {{}} business will vary."
    rows = "".join(f"Cost line {n} $ {n}5 $ {n}6\n" for n in range(150))
    trades = ["rail", "ship", "farm", "mine", "port", "mill", "bank", "shop", "road", "wind"]
    pages = [
        *map(talk.format, trades),
        f"Statement of earnings\n(in {unit})\n2024 2023\n{rows}Net income $ {income} $ 99",
        f"We have {staff} employees.\nOur offices are by the river.",
    ]
    return nc.Document.from_pages(source, pages)


def prompt(model, request=-1):
    return model.requests[request].messages[-1].content
