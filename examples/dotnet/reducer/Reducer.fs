// Adds up "word<TAB>count" lines. Hadoop delivers the lines of one word together.
open System
open System.IO
open System.Text

let utf8 = UTF8Encoding(false)
let input = new StreamReader(Console.OpenStandardInput(), utf8)
let output = new StreamWriter(Console.OpenStandardOutput(), utf8)

let print = Option.iter (fun (word: string, total: int64) -> output.Write $"{word}\t{total}\n")

let add current (line: string) =
    let fields = line.Split '\t'
    match current with
    | Some(word, total) when word = fields[0] -> Some(word, total + int64 fields[1])
    | _ ->
        print current
        Some(fields[0], int64 fields[1])

Seq.initInfinite (fun _ -> input.ReadLine())
|> Seq.takeWhile (isNull >> not)
|> Seq.fold add None
|> print

output.Flush()
